#include <cotan/compiler/arena.hpp>
#include <cotan/compiler/plan.hpp>
#include <cotan/engine/detail/primitives.hpp>
#include <unordered_map>

namespace cotan::detail_ {
namespace {

/// Gives every value a buffer and every node a step, then finds each buffer's lifetime and offset.
class Planner {
 public:
  Planner(const Computation& computation, const Compilation& how)
      : plan{.graph = computation.graph()}, how_(how), buffer_of_(graph_.value_count(), -1) {
    const std::vector<std::optional<Stage>> stages = computation.stages();
    for (const Update& update : computation.updates) {
      for (const Parameter& target : update.targets) buffer_for(target);
    }
    plan.written = std::ssize(plan.parameters);
    for (const Var& input : computation.inputs) {
      if (buffer_of_[input.id()] < 0) buffer_of_[input.id()] = add_buffer_for(input.id());
      plan.inputs.push_back(buffer_of_[input.id()]);
      plan.input_needed.push_back(stages[graph_.producer(input.id())].has_value());
    }
    input_buffers_end_ = static_cast<Id>(plan.buffers.size());
    for (Id id = 0; id < std::ssize(stages); ++id) {
      if (stages[id]) add_node(graph_.node(id), *stages[id]);
    }
    for (const Update& update : computation.updates) add_update(update);
    plan.outputs = results(computation.outputs, Stage::forward);
    plan.gradients = results(computation.gradients, Stage::backward);
    if (computation.varying) leave_ends_to_loop();
    place_buffers();
  }

  Plan plan;

 private:
  using Place = Plan::Place;

  Id add_buffer(const Plan::Buffer& buffer) {
    plan.buffers.push_back(buffer);
    return static_cast<Id>(plan.buffers.size()) - 1;
  }

  Id add_buffer_for(Id value, Place place = Place::arena) {
    return add_buffer({.place = place, .bytes = graph_.type(value).bytes(), .value = value});
  }

  Id buffer_for(const Parameter& parameter) {
    const auto [entry, is_new] = parameter_buffers_.try_emplace(parameter.identity());
    if (is_new) {
      entry->second = add_buffer({Place::parameter, std::ssize(plan.parameters), parameter.value().type().bytes()});
      plan.parameters.push_back(parameter);
    }
    return entry->second;
  }

  Id name_number(const std::string& name) {
    plan.names.push_back(name);
    return static_cast<Id>(plan.names.size()) - 1;
  }

  void add_step(Stage stage, Plan::Step step, const std::vector<Id>& inputs, const std::vector<Id>& outputs,
                const Preparation& node) {
    plan.waits = plan.waits || node.waits;
    if (node.explain) {
      plan.reporters.push_back({step.node, node.explain});
      step.reporter = static_cast<int>(plan.reporters.size());
    }
    step.first = std::ssize(plan.operands);
    step.inputs = static_cast<Id>(inputs.size());
    step.outputs = static_cast<Id>(outputs.size());
    plan.operands.insert(plan.operands.end(), inputs.begin(), inputs.end());
    plan.operands.insert(plan.operands.end(), outputs.begin(), outputs.end());
    plan.operands.push_back(node.scratch_bytes > 0 ? add_buffer({.bytes = node.scratch_bytes}) : nothing_);
    plan.stages[static_cast<std::size_t>(stage)].push_back(std::move(step));
  }

  void add_node(const Node& node, Stage stage) {
    if (op_cast<Constant>(node.op) != nullptr) {
      buffer_of_[node.first_output] = add_buffer_for(node.first_output, Place::constant);
    } else if (const auto* read = op_cast<Read>(node.op)) {
      buffer_of_[node.first_output] = buffer_for(read->parameter);
      plan.buffers[buffer_of_[node.first_output]].value = node.first_output;
    } else if (buffer_of_[node.first_output] < 0) {  // not an input
      add_computed(node, stage);
    }
  }

  void add_computed(const Node& node, Stage stage) {
    StepPreparation preparation{{graph_.input_types(node), graph_.output_types(node), how_.device}};
    Plan::Step step{.node = &node};
    try {
      step.kernel = how_.prepare(node.op, preparation);
    } catch (const std::exception& error) {
      fail(graph_.describe(node), ": ", error.what());
    }
    step.is_view = !step.kernel;

    std::vector<Id> inputs;
    for (const Id input : node.inputs)
      inputs.push_back(stage == Stage::backward && !step.is_view ? old_value(input) : buffer_of_[input]);
    std::vector<Id> outputs(node.output_count, step.is_view ? inputs[0] : -1);
    for (const Alias& alias : preparation.aliases) {
      if (alias.required) outputs[alias.output] = inputs[alias.input];
    }
    for (Id i = 0; i < node.output_count; ++i) {
      if (outputs[i] < 0) outputs[i] = add_buffer_for(node.first_output + i);
      buffer_of_[node.first_output + i] = outputs[i];
    }
    if (how_.reuse_buffers && !how_.debug.guard_nan) allow_aliases(preparation, inputs, outputs);
    add_step(stage, std::move(step), inputs, outputs, preparation);
  }

  /// An output may overwrite a buffer if the kernel allows that for each of its inputs that is this buffer.
  void allow_aliases(StepPreparation& node, const std::vector<Id>& inputs, const std::vector<Id>& outputs) {
    for (int i = 0; i < node.in_place; ++i) {
      if (node.inputs[i] == node.outputs[0]) node.aliases.push_back({.output = 0, .input = i});
    }
    for (const Alias& alias : node.aliases) {
      const auto allows = [&](const Alias& other) {
        return other.output == alias.output && inputs[other.input] == inputs[alias.input];
      };
      if (!alias.required &&
          std::ranges::count_if(node.aliases, allows) == std::ranges::count(inputs, inputs[alias.input]))
        may_overwrite_.emplace_back(outputs[alias.output], inputs[alias.input]);
    }
  }

  void add_update(const Update& update) {
    Preparation preparation{types_of(update.inputs), {}, how_.device};
    std::vector<Id> inputs;
    std::vector<Id> outputs;
    for (const Var& input : update.inputs) inputs.push_back(old_value(input.id()));
    for (const Parameter& target : update.targets) {
      preparation.outputs.push_back(target.value().type());
      outputs.push_back(buffer_for(target));
    }
    Plan::Step step{.name = name_number(update.name), .kernel = update.prepare(preparation)};
    add_step(Stage::commit, std::move(step), inputs, outputs, preparation);
  }

  /// A buffer that holds `value` even after the commit.
  Id old_value(Id value) {
    const Id buffer = buffer_of_[value];
    if (plan.buffers[buffer].place != Place::parameter || plan.buffers[buffer].offset >= plan.written) return buffer;
    if (!old_values_.contains(buffer)) old_values_[buffer] = snapshot(value, Stage::forward);
    return old_values_[buffer];
  }

  /// Buffers that hold `values` from the end of `stage`, whatever the caller writes later.
  std::vector<Id> results(const Vars& values, Stage stage) {
    std::vector<Id> buffers;
    for (const Var& value : values) {
      const Id buffer = old_value(value.id());
      const bool computed = plan.buffers[buffer].place == Place::arena && buffer >= input_buffers_end_;
      buffers.push_back(computed ? buffer : snapshot(value.id(), stage));
    }
    return buffers;
  }

  Id snapshot(Id value, Stage stage) {
    Preparation preparation{{graph_.type(value)}, {graph_.type(value)}, how_.device};
    const Id copy = add_buffer_for(value);
    add_step(stage, {.name = name_number("copy"), .kernel = how_.target.prepare_copy(preparation)}, {buffer_of_[value]},
             {copy}, preparation);
    return copy;
  }

  void leave_ends_to_loop() {
    Index position = 0;
    for (const std::vector<Id>* list : {&plan.inputs, &plan.outputs}) {
      for (const Id number : *list) {
        Plan::Buffer& buffer = plan.buffers[number];
        if (buffer.place != Place::loop) buffer = {Place::loop, position, buffer.bytes, buffer.value};
        ++position;
      }
    }
  }

  static constexpr Index end = std::numeric_limits<Index>::max();

  /// Steps are at the times 1, 2, 3... Inputs and results last for good.
  std::vector<Lifetime> lifetimes() const {
    std::vector<Lifetime> lives(plan.buffers.size(), {.first = end});
    Index now = 0;
    for (const Stage stage : all_stages) {
      for (const Plan::Step& step : plan.steps(stage)) {
        ++now;
        if (step.is_view) continue;
        for (const Id buffer : std::span(plan.operands).subspan(step.first, step.inputs + step.outputs + 1))
          lives[buffer] = {.first = std::min(lives[buffer].first, now), .last = now};
      }
    }
    for (const std::vector<Id>* list : {&plan.outputs, &plan.gradients}) {
      for (const Id buffer : *list) lives[buffer].last = end;
    }
    for (const Id buffer : plan.inputs) lives[buffer] = {.first = 0, .last = end};
    return lives;
  }

  void place_buffers() {
    std::vector<Lifetime> lives = lifetimes();
    const Index prologue_end = std::ssize(plan.steps(Stage::prologue));
    for (std::size_t i = 0; i < lives.size(); ++i) {
      Plan::Buffer& buffer = plan.buffers[i];
      if (buffer.place != Place::arena) continue;
      if (0 < lives[i].first && lives[i].first <= prologue_end && lives[i].last > prologue_end) {
        buffer.place = Place::kept;
        buffer.offset = std::exchange(plan.kept_bytes, plan.kept_bytes + round_up(buffer.bytes, cache_line));
        require(plan.kept_bytes < Index{1} << 61, "the program needs more memory than can be addressed");
        continue;
      }
      if (!how_.reuse_buffers) lives[i] = {.first = 0, .last = end};
      lives[i].bytes = buffer.bytes;
    }
    std::vector<bool> overwritten(lives.size());
    for (const auto& [output, input] : may_overwrite_) {
      const bool dies_there = lives[input].last == lives[output].first && lives[input].bytes == lives[output].bytes;
      if (!dies_there || lives[input].bytes == 0 || overwritten[input] || lives[output].alias_of >= 0) continue;
      lives[output].alias_of = input;
      overwritten[input] = true;
    }

    const ArenaLayout layout = lay_out_arena(lives);
    plan.arena_bytes = layout.bytes;
    plan.live_bytes = layout.live_bytes + plan.kept_bytes;
    if (const Index bytes = plan.arena_bytes + plan.kept_bytes; bytes > how_.max_arena_bytes) {
      fail(graph_.origin(), "the program needs ", bytes, " bytes, past the limit of ", how_.max_arena_bytes,
           ", which max_arena_bytes raises. The largest tensors:", largest_buffers());
    }
    for (std::size_t i = 0; i < lives.size(); ++i) {
      if (lives[i].bytes > 0) plan.buffers[i].offset = layout.offsets[i];
    }
  }

  std::string largest_buffers() const {
    std::vector<Plan::Buffer> largest(3);
    std::ranges::partial_sort_copy(plan.buffers, largest, std::greater(), &Plan::Buffer::bytes, &Plan::Buffer::bytes);
    std::string list;
    for (const Plan::Buffer& buffer : largest) {
      if (buffer.value >= 0)
        list += message(" ", buffer.bytes, " bytes from ", graph_.describe(graph_.var(buffer.value).node()), ";");
    }
    return list;
  }

  const Graph& graph_ = plan.graph;
  const Compilation& how_;
  std::vector<Id> buffer_of_;  // each value
  Id nothing_ = add_buffer({});
  Id input_buffers_end_ = 0;
  std::unordered_map<const void*, Id> parameter_buffers_;
  std::unordered_map<Id, Id> old_values_;
  std::vector<std::pair<Id, Id>> may_overwrite_;  // an output of a step, and an input of it
};

}  // namespace

const Tensor& Plan::constant(const Buffer& buffer) const {
  return op_cast<Constant>(graph.node(graph.producer(buffer.value)).op)->value;
}

Plan make_plan(const Computation& computation, const Compilation& how) {
  return std::move(Planner(computation, how).plan);
}

}  // namespace cotan::detail_
