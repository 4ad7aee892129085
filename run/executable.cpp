#include <cotan/engine/counter.hpp>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/run/executable.hpp>
#include <cotan/run/instrument.hpp>

namespace cotan::detail_ {
namespace {

/// Who shares the results of the prologue. On a GPU a step has not ended when its call has, and it may yet fail. And a
/// program that watches its steps must run them itself.
const void* family_of(const CompileOptions& options, const Arena& arena) {
  return options.device.cuda || options.debug.guard_nan || options.debug.profile ? &arena : nullptr;
}

}  // namespace

Executable::Executable(Plan plan, const Compilation& options)
    : plan_(std::move(plan)),
      waits_(plan_.waits || options.debug.guard_nan || options.debug.profile),
      machine_(make_machine(options.device)),
      arena_(options.arena ? options.arena : std::make_shared<Arena>()),
      kept_(plan_, *machine_, options.device, family_of(options, *arena_)),
      choice_(options.device.cuda ? 1 : options.device.threads),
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
    for (Plan::Step& step : plan_.stages.at(static_cast<std::size_t>(stage))) {
      if (!step.is_view) instrument(step, options);
    }
    stages_.push_back({Binding(plan_, stage)});
  }
  for (const Stage stage : {Stage::prologue, Stage::backward}) {
    for (const Plan::Step& step : plan_.steps(stage)) {
      std::ranges::copy_if(plan_.inputs_of(step), std::back_inserter(watched_), [&](Id input) {
        return !step.is_view && plan_.buffers[input].place == Plan::Place::parameter;
      });
    }
  }
  std::ranges::sort(watched_);
  watched_.erase(std::unique(watched_.begin(), watched_.end()), watched_.end());
  chosen_.resize(plan_.steps(Stage::prologue).size());
  take_arena();
}

Executable::~Executable() {
  if (has_arena()) arena_->user = nullptr;
}

void Executable::instrument(Plan::Step& step, const CompileOptions& options) {
  if (options.debug.guard_nan && step.node != nullptr) {
    const Preparation node{plan_.graph.input_types(*step.node), plan_.graph.output_types(*step.node), options.device};
    step.kernel = guarded_against_nan(step.kernel, node, *machine_);
  }
  if (options.debug.profile)
    step.kernel = timed(step.kernel, times.emplace_back(OpTime{plan_.describe(step)}), *machine_);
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
  for (const auto& [binding, memory] : stages_) {
    binding.lay_out(memory.data());
    for (const Binding::Relocation& relocation : binding.relocations())
      relocation.set(memory.data(), addresses_[relocation.buffer]);
  }
}

void Executable::run(Stage stage, cuda::Queue& queue, auto... range) const {
  const auto name_node = [this](const Plan::Step& failed, const std::exception& error) {
    if (failed.node != nullptr) fail(plan_.graph.describe(*failed.node), ": ", error.what());
  };
  const auto& [binding, memory] = stages_[static_cast<std::size_t>(stage)];
  binding.run(memory.data(), queue, name_node, range...);
}

void Executable::stamp_prologue() {
  for (const Id buffer : watched_) stamps_[buffer] = stamp_now(buffer);
  for (const Plan::Step& step : plan_.steps(Stage::prologue)) {
    if (step.is_view) continue;
    std::uint64_t stamp = 0;
    for (const Id input : plan_.inputs_of(step)) stamp = Stream(stamp).bits(stamps_[input]);
    for (const Id output : plan_.outputs_of(step)) stamps_[output] = std::max(stamp, Kept::nothing + 1);
  }
}

// A step runs if a result that it keeps was computed from other parameters. It also runs if a step that runs reads one
// of its outputs which was not kept, since that has been overwritten by now.
void Executable::choose_prologue_steps() {
  const std::vector<Plan::Step>& prologue = plan_.steps(Stage::prologue);
  const auto is_wanted = [&](Id buffer) -> bool {
    return kept_[buffer] != nullptr ? kept_[buffer]->stamp != stamps_[buffer] : needed_[buffer];
  };
  std::fill(needed_.begin(), needed_.end(), false);
  for (std::size_t i = prologue.size(); i-- > 0;) {
    chosen_[i] = !prologue[i].is_view && std::ranges::any_of(plan_.outputs_of(prologue[i]), is_wanted);
    if (!chosen_[i]) continue;
    for (const Id input : plan_.inputs_of(prologue[i])) needed_[input] = true;
  }
}

void Executable::refresh() {
  for (const Parameter& parameter : plan_.parameters) machine_->refresh(parameter);
  stamp_prologue();
  const auto chosen_steps = [this](cuda::Queue queue) {
    for (std::size_t i = 0; i < chosen_.size(); ++i) {
      if (chosen_[i]) run(Stage::prologue, queue, i, i + 1);
    }
  };
  if (!kept_.any_stale(stamps_)) return;
  kept_.renew(stamps_, [&] {
    choose_prologue_steps();
    machine_->run(chosen_steps, routine(Stage::prologue, std::hash<std::vector<bool>>()(chosen_)));
  });
}

// Another program may have seen a value that has been written through a view and then put back.
bool Executable::is_outdated() const {
  return kept_.any_stale(stamps_) ||
         std::ranges::any_of(watched_, [&](Id buffer) { return stamps_[buffer] != stamp_now(buffer); });
}

void Executable::forward(Claim& claimed) {
  const auto both_stages = [this, &claimed](cuda::Queue queue) {
    run(Stage::forward, queue);
    if (plan_.steps(Stage::commit).empty()) return;
    if (plan_.written > 0) claimed.exclude_readers();
    queue.needs_good_status = true;
    run(Stage::commit, queue);
  };
  choice_.run(/*is_start=*/true, [&] { machine_->run(both_stages, routine(Stage::forward)); });
  if (plan_.written > 0) machine_->wrote(std::span(plan_.parameters).first(plan_.written));
  claimed.count_write();
}

void Executable::backward() {
  const auto stage = [this](cuda::Queue queue) { run(Stage::backward, queue); };
  if (!stages_[static_cast<std::size_t>(Stage::backward)].binding.empty())
    choice_.run(/*is_start=*/false, [&] { machine_->run(stage, routine(Stage::backward)); });
}

std::optional<std::string> Executable::take_fault() const {
  const std::optional<cuda::Fault> fault = machine_->take_fault();
  if (!fault) return std::nullopt;
  const auto& [node, explain] = plan_.reporters.at(fault->reporter - 1);
  return (node != nullptr ? plan_.graph.describe(*node) + ": " : "") + explain(fault->first, fault->second);
}

}  // namespace cotan::detail_
