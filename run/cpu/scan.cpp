#include <cotan/run/cpu/parallel.hpp>
#include <cotan/run/cpu/scan.hpp>
#include <numeric>

namespace cotan::cpu {

using detail::Plan;
using detail::Stage;

namespace {

/// Each part has scratch memory of its own, of which it uses only its rows. So the parts share no cache line there, and
/// may drift apart.
class ScanKernel {
 public:
  ScanKernel(Preparation& node, Repetition loop)
      : loop_(std::move(loop)),
        split_(loop_.over_tiles ? Split(loop_.length, loop_.length, node.device)
                                : Split(loop_.rows, loop_.parts, node.device)),
        inputs_(std::ssize(node.inputs)),
        stacks_(std::ssize(node.outputs) - loop_.carried) {
    const Plan& plan = *loop_.plan;
    Preparation part;
    part.reserve<std::byte>(plan.arena_bytes);
    operands_ = part.reserve<void*>(std::ssize(plan.operands));
    places_ = part.reserve<std::byte*>(inputs_ + std::ssize(plan.outputs));
    for (const Id result : plan.outputs) {
      const Plan::Buffer& buffer = plan.buffers[result];
      const Index room = buffer.offset - inputs_ < stacks_ ? 0 : detail::round_up(buffer.bytes, detail::cache_line);
      results_.push_back({buffer.offset, buffer.bytes, part.reserve<std::byte>(2 * room), room});
    }
    pitch_ = part.scratch_bytes;
    node.reserve<std::byte>(pitch_ * split_.parts());
    if (loop_.over_tiles) allow_overwriting(node);

    for (Index i = 0; i < std::ssize(plan.operands); ++i) {
      const Plan::Buffer& buffer = plan.buffers[plan.operands[i]];
      const bool is_captured = loop_.carried + loop_.sliced <= buffer.offset && buffer.offset < inputs_;
      if (buffer.place == Plan::Place::loop && !is_captured) moving_.push_back({i, buffer.offset});
    }
    for (const Plan::Step& step : plan.steps(Stage::forward)) {
      if (!step.is_view) steps_.push_back(&step);
    }
  }

  void operator()(const Call& call) const {
    split_.run(
        [&](Index first, Index last, Index part) { run(call, first, last, call.scratch_memory + part * pitch_); });
    for (Index i = 0; i < stacks_; ++i) {
      const Index same = results_[i].place - inputs_;
      if (same != i) std::copy_n(call.out<std::byte>(same), results_[i].bytes * loop_.length, call.out<std::byte>(i));
    }
  }

 private:
  /// Results that are one buffer have the `place` of the first. One that is in no stack goes to two rooms in turn.
  struct Result {
    Index place;
    Index bytes;
    Index rooms, room;
  };

  struct Moving {
    Index operand, place;
  };

  /// A stack can take the place of a sliced input that the plan has done with. That is still in the cache.
  void allow_overwriting(Preparation& node) const {
    const Plan& plan = *loop_.plan;
    std::vector<Index> first_use(plan.buffers.size(), -1);  // each is the `first` of a step
    std::vector<Index> last_use = first_use;
    for (const Plan::Step& step : plan.steps(Stage::forward)) {
      for (const Id buffer : std::span(plan.operands).subspan(step.first, step.inputs + step.outputs)) {
        if (first_use[buffer] < 0) first_use[buffer] = step.first;
        last_use[buffer] = step.first;
      }
    }
    std::vector<bool> taken(loop_.sliced);
    for (int stack = 0; stack < stacks_; ++stack) {
      for (int input = 0; input < loop_.sliced && results_[stack].place == inputs_ + stack; ++input) {
        const Plan::Buffer& slice = plan.buffers[plan.inputs[input]];
        const bool is_free = !taken[input] && last_use[plan.inputs[input]] < first_use[plan.outputs[stack]];
        if (!is_free || slice.bytes != results_[stack].bytes) continue;
        node.internal.aliases.push_back({stack, input});
        taken[input] = true;
        break;
      }
    }
  }

  void bind(const Call& call, std::byte* memory, void** operands) const {
    const Plan& plan = *loop_.plan;
    std::ranges::transform(plan.operands, operands, [&](Id number) -> void* {
      const Plan::Buffer& buffer = plan.buffers[number];
      if (buffer.place == Plan::Place::arena) return memory + buffer.offset;
      if (buffer.place == Plan::Place::constant) return const_cast<std::byte*>(plan.constant(buffer).data());
      return buffer.offset < inputs_ ? const_cast<void*>(call.inputs[buffer.offset]) : nullptr;
    });
  }

  /// Moves the plan's inputs and results to their places for a step.
  void advance(const Call& call, Index step, Index time, std::byte* memory, std::byte** places) const {
    const Plan& plan = *loop_.plan;
    const auto input = [&](Index i) { return const_cast<std::byte*>(call.in<std::byte>(i)); };
    for (Index i = 0; i < loop_.carried; ++i) places[i] = step == 0 ? input(i) : places[results_[stacks_ + i].place];
    for (Index i = loop_.carried; i < loop_.carried + loop_.sliced; ++i)
      places[i] = input(i) + time * plan.buffers[plan.inputs[i]].bytes;
    for (Index i = 0; i < std::ssize(results_); ++i) {
      const Result& result = results_[i];
      places[inputs_ + i] =
          i < stacks_ ? call.out<std::byte>(i) + time * result.bytes : memory + result.rooms + step % 2 * result.room;
    }
  }

  void run(const Call& call, Index first, Index last, std::byte* memory) const {
    auto* operands = reinterpret_cast<void**>(memory + operands_);
    auto* places = reinterpret_cast<std::byte**>(memory + places_);
    bind(call, memory, operands);
    const auto [first_step, last_step] = loop_.over_tiles ? std::pair(first, last) : std::pair(Index{0}, loop_.length);
    Call inner =
        loop_.over_tiles ? Call() : Call{.internal = {.shares = loop_.rows, .first_share = first, .last_share = last}};
    inner.queue = call.queue;
    for (Index count = first_step; count < last_step; ++count) {
      const Index time = loop_.reverse ? loop_.length - 1 - count : count;
      advance(call, count, time, memory, places);
      for (const auto [operand, place] : moving_) operands[operand] = places[place];
      for (const Plan::Step* step : steps_) {
        inner.inputs = operands + step->first;
        inner.outputs = operands + step->first + step->inputs;
        inner.scratch_memory = static_cast<std::byte*>(inner.outputs[step->outputs]);
        try {
          step->kernel(inner);
        } catch (const std::exception& error) {
          fail("in step ", time, ": ", loop_.plan->describe(*step), ": ", error.what());
        }
      }
    }
    for (Index i = stacks_; i < std::ssize(results_); ++i) {
      const Index share = results_[i].bytes / loop_.rows;
      const std::byte* from = places[results_[i].place];
      std::copy(from + first * share, from + last * share, call.out<std::byte>(i) + first * share);
    }
  }

  Repetition loop_;
  Split split_;
  Index inputs_, stacks_;
  std::vector<Result> results_;
  std::vector<Moving> moving_;
  std::vector<const Plan::Step*> steps_;
  Index operands_ = 0, places_ = 0, pitch_ = 0;  // in a part's memory
};

/// Whether each share of a step touches only its own share of whatever the loop computes.
bool keeps_rows_apart(const Repetition& loop, const Plan::Step& step, const detail::RowWise& row_wise) {
  const Plan& plan = *loop.plan;
  for (Id i = 0; i < step.inputs; ++i) {
    const Plan::Buffer& buffer = plan.buffers[plan.inputs_of(step)[i]];
    const bool is_given =
        buffer.place == Plan::Place::constant ||
        (buffer.place == Plan::Place::loop && loop.carried <= buffer.offset && buffer.offset < std::ssize(plan.inputs));
    if (!is_given && !row_wise.split_inputs[i]) return false;
  }
  return std::ranges::all_of(row_wise.split_outputs, std::identity());
}

}  // namespace

void split_rows(Repetition& loop, const Device& device) {
  constexpr Index least_rows = 4;
  constexpr Index least_work = Index{1} << 17;  // of a thread
  constexpr Index least_work_a_step = 1 << 10;
  const std::vector<Plan::Step>& steps = loop.plan->steps(Stage::forward);
  Index rows = 0;
  Index work = 0;
  for (std::size_t i = 0; i < steps.size(); ++i) {
    const std::optional<detail::RowWise>& row_wise = loop.plan->row_wise[i];
    if (steps[i].is_view) continue;
    if (!row_wise || !keeps_rows_apart(loop, steps[i], *row_wise)) return;
    rows = std::gcd(rows, row_wise->rows);
    work += row_wise->work;
  }
  const Index parts = std::min(
      {Index{device.threads}, rows / least_rows, work / std::max(least_work_a_step, least_work / loop.length)});
  const bool steps_could_use_more = parts < device.threads && work / least_work > parts;
  if (parts < 2 || steps_could_use_more) return;
  loop.rows = rows;
  loop.parts = parts;
}

Kernel prepare_scan(Preparation& node, const Repetition& loop) { return ScanKernel(node, loop); }

}  // namespace cotan::cpu
