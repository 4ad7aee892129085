#include <cotan/engine/compile/arena.hpp>
#include <cotan/engine/cuda/runtime.hpp>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/engine/run/instrument.hpp>
#include <cotan/engine/run/schedule.hpp>
#include <unordered_set>

namespace cotan::detail {

/// Gives every value a buffer and every node a step, then finds each buffer's lifetime and address.
class Schedule::Builder {
 public:
  Builder(Schedule& schedule, const Demands& demands, const CompileOptions& options)
      : schedule_(schedule), graph_(schedule.graph_), options_(options), buffer_of_(graph_.value_count(), -1) {
    for (const Update& update : demands.updates) {
      for (const Parameter& target : update.targets) {
        require(written_.insert(target.identity()).second, "parameter '", target.name(),
                "' is updated twice in a step");
        schedule.writes.push_back(target);
      }
    }
    add_nodes(demands);
    for (const Update& update : demands.updates) add_update(update);
    const std::vector<Id> outputs = results(demands.outputs, Stage::forward);
    const std::vector<Id> gradients = results(demands.gradients, Stage::backward);
    std::vector<Id> inputs;
    for (const Var& input : demands.inputs) inputs.push_back(buffer_of_[input.id()]);

    allocate(lifetimes({&outputs, &gradients}));
    bind_steps();
    schedule.inputs = addresses(inputs);
    schedule.outputs = addresses(outputs);
    schedule.gradients = addresses(gradients);
  }

 private:
  enum class Kind : std::uint8_t {
    temporary,
    input,    // in the arena for good
    fixed,    // a constant, or a parameter that this program does not write
    written,  // a parameter that it does
  };

  struct Buffer {
    Kind kind = Kind::temporary;
    bool invariant = false;  // the same in every run until a parameter changes from outside
    Id node = -1;
    Index bytes = 0;
    std::byte* address = nullptr;
    std::array<Id, 2> may_overwrite{-1, -1};  // inputs of its step
  };

  /// A step's buffers: `count` entries of `operands_` from `first`, of which the last is the scratch memory.
  struct Operands {
    Index first;
    Id inputs;
    Id count;
  };

  Id add_buffer(const Buffer& buffer) {
    buffers_.push_back(buffer);
    return static_cast<Id>(buffers_.size()) - 1;
  }

  Id add_outside(std::byte* address, const Type& type, bool written) {
    return add_buffer({.kind = written ? Kind::written : Kind::fixed,
                       .invariant = !written,
                       .bytes = type.bytes(),
                       .address = address});
  }

  void add_step(Stage stage, Step step, const std::vector<Id>& inputs, const std::vector<Id>& outputs,
                const Preparation& node) {
    const auto index = static_cast<std::size_t>(stage);
    if (options_.debug.profile) {
      const char* unnamed = stage == Stage::commit ? "update" : "copy";
      schedule_.times.push_back({step.node != nullptr ? graph_.describe(*step.node) : unnamed});
      step.kernel = timed(std::move(step.kernel), schedule_.times.back(), machine_);
    }
    schedule_.waits_ = schedule_.waits_ || node.waits;
    if (node.explain) {
      schedule_.complaints_.push_back({step.node, node.explain});
      step.complaint = static_cast<int>(schedule_.complaints_.size());
    }
    schedule_.stages_[index].push_back(std::move(step));
    step_operands_[index].push_back(
        {std::ssize(operands_), static_cast<Id>(inputs.size()), static_cast<Id>(inputs.size() + outputs.size() + 1)});
    operands_.insert(operands_.end(), inputs.begin(), inputs.end());
    operands_.insert(operands_.end(), outputs.begin(), outputs.end());
    operands_.push_back(node.scratch_bytes > 0 ? add_buffer({.bytes = node.scratch_bytes}) : nothing_);
  }

  void add_nodes(const Demands& demands) {
    Vars roots = demands.outputs;
    for (const Update& update : demands.updates) roots.insert(roots.end(), update.inputs.begin(), update.inputs.end());
    const std::vector<bool> forward = live_nodes(graph_, roots);
    const std::vector<bool> backward = live_nodes(graph_, demands.gradients);
    for (const Var& input : demands.inputs) {
      const Id id = graph_.producer(input.id());
      buffer_of_[input.id()] = add_buffer({.kind = Kind::input, .node = id, .bytes = input.type().bytes()});
      schedule_.input_needed.push_back(forward[id] || backward[id]);
    }
    for (Id id = 0; id < graph_.node_count(); ++id) {
      if (!forward[id] && !backward[id]) continue;
      const Node& node = graph_.node(id);
      if (const auto* constant = op_cast<Constant>(node.op)) {
        buffer_of_[node.first_output] = add_outside(machine_.place(constant->value), constant->value.type(), false);
      } else if (const auto* read = op_cast<Read>(node.op)) {
        buffer_of_[node.first_output] = add_outside(machine_.place(read->parameter), graph_.type(node.first_output),
                                                    written_.contains(read->parameter.identity()));
        schedule_.reads.push_back(read->parameter);
      } else if (buffer_of_[node.first_output] < 0) {  // not an input
        add_node(id, forward[id] ? Stage::forward : Stage::backward);
      }
    }
  }

  void add_node(Id id, Stage stage) {
    const Node& node = graph_.node(id);
    Preparation preparation{graph_.input_types(node), graph_.output_types(node), options_.device};
    Kernel kernel;
    try {
      kernel = prepare_kernel(*node.op, preparation);
    } catch (const std::exception& error) {
      fail(graph_.describe(node), ": ", error.what());
    }
    if (!kernel) {
      buffer_of_[node.first_output] = buffer_of_[node.inputs[0]];
      return;
    }
    if (options_.debug.guard_nan) kernel = guarded_against_nan(std::move(kernel), preparation, machine_);
    const bool invariant = node.op->equals(*node.op) && std::ranges::all_of(node.inputs, [&](Id input) {
                             return buffers_[buffer_of_[input]].invariant;
                           });
    std::vector<Id> inputs;
    std::vector<Id> outputs;
    for (const Id input : node.inputs)
      inputs.push_back(stage == Stage::backward ? old_value(input) : buffer_of_[input]);
    for (Id i = 0; i < node.output_count; ++i) {
      outputs.push_back(add_buffer({.invariant = invariant, .node = id, .bytes = preparation.outputs[i].bytes()}));
      buffer_of_[node.first_output + i] = outputs.back();
    }
    if (options_.reuse_buffers && !options_.debug.guard_nan && !invariant) {
      for (std::size_t i = 0; i < std::min<std::size_t>(preparation.in_place, 2); ++i) {
        if (preparation.inputs[i] == preparation.outputs[0]) buffers_[outputs[0]].may_overwrite.at(i) = inputs[i];
      }
    }
    add_step(invariant ? Stage::prologue : stage, {std::move(kernel), &node}, inputs, outputs, preparation);
  }

  void add_update(const Update& update) {
    require(update.cuda || !options_.device.cuda, "one of the updates has no CUDA kernel");
    Preparation preparation{types_of(update.inputs), {}, options_.device};
    std::vector<Id> inputs;
    std::vector<Id> outputs;
    for (const Var& input : update.inputs) inputs.push_back(old_value(input.id()));
    for (const Parameter& target : update.targets) {
      preparation.outputs.push_back(target.value().type());
      outputs.push_back(add_outside(machine_.place(target), preparation.outputs.back(), true));
    }
    Kernel kernel = update.prepare(preparation);
    add_step(Stage::commit, {std::move(kernel)}, inputs, outputs, preparation);
  }

  /// A buffer that holds `value` even after the commit.
  Id old_value(Id value) {
    return buffers_[buffer_of_[value]].kind == Kind::written ? snapshot(value, Stage::forward) : buffer_of_[value];
  }

  /// Buffers that hold `values` from the end of `stage`, whatever the caller writes later.
  std::vector<Id> results(const Vars& values, Stage stage) {
    std::vector<Id> buffers;
    for (const Var& value : values) {
      const Id buffer = old_value(value.id());
      buffers.push_back(buffers_[buffer].kind == Kind::temporary ? buffer : snapshot(value.id(), stage));
    }
    return buffers;
  }

  Id snapshot(Id value, Stage stage) {
    Preparation preparation{{graph_.type(value)}, {graph_.type(value)}, options_.device};
    const Id copy = add_buffer({.node = graph_.producer(value), .bytes = graph_.type(value).bytes()});
    add_step(stage, {prepare_copy(preparation)}, {buffer_of_[value]}, {copy}, preparation);
    return copy;
  }

  std::vector<Lifetime> lifetimes(std::initializer_list<const std::vector<Id>*> results) const {
    constexpr Index end = std::numeric_limits<Index>::max();
    std::vector<Lifetime> lives(buffers_.size(), {.first = end});
    Index time = 0;
    for (const std::vector<Operands>& stage : step_operands_) {
      const bool after_prologue = &stage != step_operands_.data();
      for (const Operands& step : stage) {
        ++time;
        for (const Id buffer : std::span(operands_).subspan(step.first, step.count)) {
          lives[buffer].first = std::min(lives[buffer].first, time);
          lives[buffer].last = buffers_[buffer].invariant && after_prologue ? end : time;
        }
      }
    }
    for (const std::vector<Id>* list : results) {
      for (const Id buffer : *list) lives[buffer].last = end;
    }
    for (std::size_t i = 0; i < lives.size(); ++i) {
      const Kind kind = buffers_[i].kind;
      if (kind == Kind::input || !options_.reuse_buffers) lives[i] = {.first = 0, .last = end};
      if (kind == Kind::input || kind == Kind::temporary) lives[i].bytes = buffers_[i].bytes;
      find_alias(lives, i);
    }
    return lives;
  }

  /// A value may take the place of an input that dies as it is born.
  void find_alias(std::vector<Lifetime>& lives, std::size_t buffer) const {
    Lifetime& life = lives[buffer];
    for (const Id input : buffers_[buffer].may_overwrite) {
      if (input >= 0 && lives[input].bytes > 0 && lives[input].last == life.first) life.alias_of = input;
    }
  }

  void allocate(const std::vector<Lifetime>& lives) {
    const ArenaLayout plan = lay_out_arena(lives);
    if (plan.bytes > options_.max_arena_bytes) {
      fail(graph_.origin(), "the program needs ", plan.bytes, " bytes, past the limit of ", options_.max_arena_bytes,
           ", which max_arena_bytes raises. The largest tensors:", largest_buffers());
    }
    schedule_.arena_bytes_ = plan.bytes;
    schedule_.live_bytes_ = plan.live_bytes;
    std::byte* arena = machine_.allocate(plan.bytes);
    for (std::size_t i = 0; i < lives.size(); ++i) {
      if (lives[i].bytes > 0) buffers_[i].address = arena + plan.offsets[i];
    }
  }

  std::string largest_buffers() const {
    std::vector<Buffer> largest(3);
    std::ranges::partial_sort_copy(buffers_, largest, std::greater(), &Buffer::bytes, &Buffer::bytes);
    std::string list;
    for (const Buffer& buffer : largest) {
      if (buffer.node >= 0)
        list += message(" ", buffer.bytes, " bytes from ", graph_.describe(graph_.node(buffer.node)), ";");
    }
    return list;
  }

  void bind_steps() {
    for (const Id buffer : operands_) schedule_.addresses_.push_back(buffers_[buffer].address);
    for (std::size_t stage = 0; stage < step_operands_.size(); ++stage) {
      for (std::size_t i = 0; i < step_operands_[stage].size(); ++i) {
        const Operands& step = step_operands_[stage][i];
        void* const* first = &schedule_.addresses_[step.first];
        schedule_.stages_[stage][i].call = {first, first + step.inputs, static_cast<std::byte*>(first[step.count - 1])};
      }
    }
  }

  std::vector<std::byte*> addresses(const std::vector<Id>& buffers) const {
    std::vector<std::byte*> result(buffers.size());
    std::ranges::transform(buffers, result.begin(), [&](Id buffer) { return buffers_[buffer].address; });
    return result;
  }

  Schedule& schedule_;
  Machine& machine_ = schedule_.machine();
  const Graph& graph_;
  const CompileOptions& options_;
  std::unordered_set<const void*> written_;
  std::vector<Buffer> buffers_;
  Id nothing_ = add_buffer({.kind = Kind::fixed});
  std::vector<Id> buffer_of_;
  std::vector<Id> operands_;
  std::array<std::vector<Operands>, 4> step_operands_;
};

std::vector<Vars*> Demands::lists() {
  std::vector<Vars*> all{&outputs, &inputs, &gradients};
  for (Update& update : updates) all.push_back(&update.inputs);
  return all;
}

Schedule::Schedule(const Demands& demands, const CompileOptions& options)
    : graph_(demands.outputs.at(0).graph()),
      waits_(options.debug.guard_nan || options.debug.profile),
      machine_(make_machine(options.device)) {
  const Builder builder(*this, demands, options);
}

void Schedule::run(Stage stage) const {
  if (stages_[static_cast<std::size_t>(stage)].empty() && stage != Stage::forward) return;
  const auto steps = [this, stage](cuda::Queue queue) {
    call_kernels(stage, queue);
    queue.needs_good_status = true;
    if (stage == Stage::forward) call_kernels(Stage::commit, queue);
  };
  machine_->run(steps, waits_ ? std::nullopt : std::optional(static_cast<int>(stage)));
}

void Schedule::call_kernels(Stage stage, cuda::Queue queue) const {
  for (const Step& step : stages_[static_cast<std::size_t>(stage)]) {
    Call call = step.call;
    call.queue = &queue;
    queue.complaint = step.complaint;
    try {
      step.kernel(call);
    } catch (const std::exception& error) {
      if (step.node == nullptr) throw;
      fail(graph_.describe(*step.node), ": ", error.what());
    }
  }
}

std::optional<std::string> Schedule::take_fault() const {
  const std::optional<cuda::Fault> fault = machine_->take_fault();
  if (!fault) return std::nullopt;
  const auto& [node, explain] = complaints_.at(fault->complaint - 1);
  return (node != nullptr ? graph_.describe(*node) + ": " : "") + explain(fault->first, fault->second);
}

std::vector<std::string> Schedule::ops() const {
  std::vector<std::string> names;
  for (const std::vector<Step>& stage : stages_) {
    for (const Step& step : stage) {
      if (step.node != nullptr) names.push_back(step.node->op->name());
    }
  }
  return names;
}

Kernel prepare_copy(Preparation& node) {
  if constexpr (has_cuda) {
    if (node.device.cuda) return cuda::prepare_copy(node);
  }
  return [bytes = node.outputs[0].bytes()](const Call& call) {
    std::copy_n(call.in<std::byte>(0), bytes, call.out<std::byte>());
  };
}

}  // namespace cotan::detail
