#include <cotan/engine/counter.hpp>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/run/executable.hpp>
#include <cotan/run/instrument.hpp>

namespace cotan::detail {

Executable::Executable(Plan plan, const Compilation& options)
    : plan_(std::move(plan)),
      waits_(plan_.waits || options.debug.guard_nan || options.debug.profile),
      machine_(make_machine(options.device)),
      arena_(options.arena ? options.arena : std::make_shared<Arena>()),
      kept_(plan_, *machine_, options.arena ? &arena_->recipes : nullptr),
      operands_(plan_.operands.size()),
      stamps_(plan_.buffers.size()),
      needed_(plan_.buffers.size()) {
  for (const Plan::Buffer& buffer : plan_.buffers) {
    std::byte* address = nullptr;
    if (const Kept* kept = kept_[static_cast<Id>(addresses_.size())]) address = kept->memory.get();
    if (buffer.place == Plan::Place::parameter) address = machine_->place(plan_.parameters[buffer.offset]);
    if (buffer.place == Plan::Place::constant) address = machine_->place(plan_.constant(buffer));
    addresses_.push_back(address);
  }
  for (const Stage stage : all_stages) {
    for (const Plan::Step& step : plan_.steps(stage)) {
      if (!step.is_view) bind_step(stage, step, options);
    }
  }
  for (const Stage stage : {Stage::prologue, Stage::backward}) {
    for (const BoundStep& bound : steps(stage)) {
      std::ranges::copy_if(plan_.inputs_of(*bound.step), std::back_inserter(watched_),
                           [&](Id input) { return plan_.buffers[input].place == Plan::Place::parameter; });
    }
  }
  std::ranges::sort(watched_);
  watched_.erase(std::unique(watched_.begin(), watched_.end()), watched_.end());
  chosen_.resize(steps(Stage::prologue).size());
  take_arena();
}

Executable::~Executable() {
  if (has_arena()) arena_->user = nullptr;
}

void Executable::bind_step(Stage stage, const Plan::Step& step, const CompileOptions& options) {
  const Kernel* kernel = &step.kernel;
  if (options.debug.guard_nan && step.node != nullptr) {
    const Preparation node{plan_.graph.input_types(*step.node), plan_.graph.output_types(*step.node), options.device};
    kernel = &instrumented_.emplace_back(guarded_against_nan(*kernel, node, *machine_));
  }
  if (options.debug.profile)
    kernel = &instrumented_.emplace_back(timed(*kernel, times.emplace_back(OpTime{plan_.describe(step)}), *machine_));
  void* const* first = &operands_[step.first];
  steps(stage).push_back({&step, kernel, {first, first + step.inputs}});
}

void Executable::take_arena() {
  if (!arena_->block || arena_->bytes < plan_.arena_bytes) {
    arena_->user = nullptr;
    arena_->block.reset();  // first, so that the two blocks never exist together
    arena_->block = machine_->allocate(std::max<Index>(plan_.arena_bytes, 1));
    arena_->bytes = plan_.arena_bytes;
  }
  arena_->user = this;
  if (std::exchange(bound_to_, arena_->block.get()) == arena_->block.get()) return;

  machine_->forget_routines();
  for (std::size_t i = 0; i < addresses_.size(); ++i) {
    if (plan_.buffers[i].place == Plan::Place::arena) addresses_[i] = bound_to_ + plan_.buffers[i].offset;
  }
  std::ranges::transform(plan_.operands, operands_.begin(), [&](Id buffer) { return addresses_[buffer]; });
  for (std::vector<BoundStep>& stage : stages_) {
    for (BoundStep& bound : stage)
      bound.call.scratch_memory = static_cast<std::byte*>(bound.call.outputs[bound.step->outputs]);
  }
}

// A step runs if a result that it keeps was computed from other parameters. It also runs if a step that runs reads one
// of its outputs which was not kept, since that has been overwritten by now.
void Executable::choose_prologue_steps() {
  const std::vector<BoundStep>& prologue = steps(Stage::prologue);
  for (const Id buffer : watched_) stamps_[buffer] = stamp_now(buffer);
  for (const BoundStep& bound : prologue) {
    std::uint64_t stamp = 0;
    for (const Id input : plan_.inputs_of(*bound.step)) stamp = Stream(stamp).bits(stamps_[input]);
    for (const Id output : plan_.outputs_of(*bound.step)) stamps_[output] = stamp;
  }
  const auto is_wanted = [&](Id buffer) -> bool {
    return kept_[buffer] != nullptr ? kept_[buffer]->stamp != stamps_[buffer] : needed_[buffer];
  };
  std::fill(needed_.begin(), needed_.end(), false);
  for (std::size_t i = prologue.size(); i-- > 0;) {
    chosen_[i] = std::ranges::any_of(plan_.outputs_of(*prologue[i].step), is_wanted);
    if (!chosen_[i]) continue;
    for (const Id input : plan_.inputs_of(*prologue[i].step)) needed_[input] = true;
  }
}

void Executable::refresh() {
  for (const Parameter& parameter : plan_.parameters) machine_->refresh(parameter);
  choose_prologue_steps();
  if (std::find(chosen_.begin(), chosen_.end(), true) == chosen_.end()) return;
  const auto stamp_results = [this](bool sound) {
    for (std::size_t i = 0; i < chosen_.size(); ++i) {
      for (const Id output : plan_.outputs_of(*steps(Stage::prologue)[i].step)) {
        if (Kept* kept = kept_[output]; kept != nullptr && chosen_[i])
          kept->stamp = sound ? std::optional(stamps_[output]) : std::nullopt;
      }
    }
  };
  const auto chosen_steps = [this](cuda::Queue queue) {
    for (std::size_t i = 0; i < chosen_.size(); ++i) {
      if (chosen_[i]) call(steps(Stage::prologue)[i], queue);
    }
  };
  stamp_results(false);  // in case one fails
  machine_->run(chosen_steps, routine(Stage::prologue, std::hash<std::vector<bool>>()(chosen_)));
  stamp_results(true);
}

bool Executable::is_outdated() const {
  return std::ranges::any_of(watched_, [&](Id buffer) { return stamps_[buffer] != stamp_now(buffer); });
}

void Executable::forward(Claim& claimed) {
  const auto both_stages = [this, &claimed](cuda::Queue queue) {
    call_all(Stage::forward, queue);
    if (plan_.written > 0) claimed.exclude_readers();
    queue.needs_good_status = true;
    call_all(Stage::commit, queue);
  };
  machine_->run(both_stages, routine(Stage::forward));
  if (plan_.written > 0) machine_->wrote(std::span(plan_.parameters).first(plan_.written));
  claimed.count_write();
}

void Executable::backward() {
  const auto stage = [this](cuda::Queue queue) { call_all(Stage::backward, queue); };
  if (!steps(Stage::backward).empty()) machine_->run(stage, routine(Stage::backward));
}

void Executable::call_all(Stage stage, cuda::Queue& queue) {
  for (BoundStep& bound : steps(stage)) call(bound, queue);
}

void Executable::call(BoundStep& bound, cuda::Queue& queue) const {
  bound.call.queue = &queue;
  queue.reporter = bound.step->reporter;
  try {
    (*bound.kernel)(bound.call);
  } catch (const std::exception& error) {
    if (bound.step->node == nullptr) throw;
    fail(plan_.graph.describe(*bound.step->node), ": ", error.what());
  }
}

std::optional<std::string> Executable::take_fault() const {
  const std::optional<cuda::Fault> fault = machine_->take_fault();
  if (!fault) return std::nullopt;
  const auto& [node, explain] = plan_.reporters.at(fault->reporter - 1);
  return (node != nullptr ? plan_.graph.describe(*node) + ": " : "") + explain(fault->first, fault->second);
}

}  // namespace cotan::detail
