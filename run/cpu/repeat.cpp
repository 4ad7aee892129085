#include <cotan/run/binding.hpp>
#include <cotan/run/cpu/parallel.hpp>
#include <cotan/run/cpu/repeat.hpp>
#include <list>
#include <numeric>

namespace cotan::cpu {

using detail_::Binding;
using detail_::Plan;
using detail_::Stage;

namespace {

/// A plan that runs in scratch memory. The caller keeps a *place* for each of its inputs and then each of its results.
class Body {
 public:
  Body(const Plan& plan, Index varying)
      : plan_(&plan), binding_(plan, Stage::forward), inputs_(std::ssize(plan.inputs)) {
    Preparation memory;
    memory.reserve<std::byte>(binding_.bytes());
    arena_ = memory.reserve<std::byte>(plan.arena_bytes);
    places_ = memory.reserve<std::byte*>(inputs_ + std::ssize(plan.outputs));
    bytes_ = memory.scratch_bytes;
    for (const Binding::Relocation& relocation : binding_.relocations()) {
      const Plan::Buffer& buffer = plan.buffers[relocation.buffer];
      if (buffer.place == Plan::Place::constant) {
        constants_.emplace_back(relocation, plan.constant(buffer).data());
      } else if (buffer.place == Plan::Place::arena) {
        in_arena_.emplace_back(relocation, buffer.offset);
      } else {
        (varying <= buffer.offset && buffer.offset < inputs_ ? captured_ : moving_)
            .emplace_back(relocation, buffer.offset);
      }
    }
  }

  Index bytes() const { return bytes_; }
  Index inputs() const { return inputs_; }
  Index input_bytes(Index i) const { return plan_->buffers[plan_->inputs[i]].bytes; }
  Index result_bytes(Index i) const { return plan_->buffers[plan_->outputs[i]].bytes; }
  /// Results that are one buffer have the place of the first.
  Index place_of_result(Index i) const { return plan_->buffers[plan_->outputs[i]].offset; }

  /// Points the plan at what stays put, and returns the places.
  std::byte** bind(const Call& call, std::byte* memory) const {
    binding_.lay_out(memory);
    for (const auto& [relocation, address] : constants_) relocation.set(memory, address);
    for (const auto& [relocation, offset] : in_arena_) relocation.set(memory, memory + arena_ + offset);
    for (const auto& [relocation, input] : captured_) relocation.set(memory, call.in<std::byte>(input));
    return reinterpret_cast<std::byte**>(memory + places_);
  }

  /// An error starts with `what` and `number`.
  void run(std::byte* memory, const char* what, Index number) const {
    auto* const* places = reinterpret_cast<std::byte**>(memory + places_);
    for (const auto& [relocation, place] : moving_) relocation.set(memory, places[place]);
    cuda::Queue none;
    binding_.run(memory, none, [&](const Plan::Step& step, const std::exception& error) {
      fail("in ", what, " ", number, ": ", plan_->describe(step), ": ", error.what());
    });
  }

 private:
  const Plan* plan_;
  Binding binding_;
  Index inputs_;
  Index arena_ = 0, places_ = 0, bytes_ = 0;  // in its memory, after the binding
  std::vector<std::pair<Binding::Relocation, const std::byte*>> constants_;
  std::vector<std::pair<Binding::Relocation, Index>> in_arena_, captured_, moving_;
};

std::byte* input_of(const Call& call, Index i) { return const_cast<std::byte*>(call.in<std::byte>(i)); }

class ScanKernel {
 public:
  ScanKernel(const detail_::PlannedScan& op, Preparation& node)
      : op_(op), body_(*op.body, op.carried + op.sliced), stacks_(std::ssize(node.outputs) - op.carried) {
    node.reserve<std::byte>(body_.bytes());
    for (Index i = 0; i < op.carried + op.sliced; ++i) input_bytes_.push_back(body_.input_bytes(i));
    for (Index i = 0; i < std::ssize(node.outputs); ++i) {
      const bool in_a_stack = body_.place_of_result(i) - body_.inputs() < stacks_;
      const Index room = in_a_stack ? 0 : detail_::round_up(body_.result_bytes(i), detail_::cache_line);
      results_.push_back({body_.place_of_result(i), body_.result_bytes(i), node.reserve<std::byte>(2 * room), room});
    }
  }

  void operator()(const Call& call) const {
    std::byte** places = body_.bind(call, call.scratch_memory);
    for (Index step = 0; step < op_.length; ++step) {
      const Index time = op_.reverse ? op_.length - 1 - step : step;
      advance(call, step, time, places);
      body_.run(call.scratch_memory, "step", time);
    }
    for (Index i = 0; i < std::ssize(results_); ++i) {
      const Index same = results_[i].place - body_.inputs();
      if (i >= stacks_) {
        std::copy_n(places[results_[i].place], results_[i].bytes, call.out<std::byte>(i));
      } else if (same != i) {
        std::copy_n(call.out<std::byte>(same), results_[i].bytes * op_.length, call.out<std::byte>(i));
      }
    }
  }

 private:
  /// A result that is in no stack goes to two rooms in turn.
  struct Result {
    Index place;
    Index bytes;
    Index rooms, room;
  };

  /// Moves the plan's inputs and results to their places for a step.
  void advance(const Call& call, Index step, Index time, std::byte** places) const {
    for (Index i = 0; i < op_.carried; ++i)
      places[i] = step == 0 ? input_of(call, i) : places[results_[stacks_ + i].place];
    for (Index i = op_.carried; i < op_.carried + op_.sliced; ++i)
      places[i] = input_of(call, i) + time * input_bytes_[i];
    for (Index i = 0; i < std::ssize(results_); ++i) {
      const Result& result = results_[i];
      places[body_.inputs() + i] = i < stacks_ ? call.out<std::byte>(i) + time * result.bytes
                                               : call.scratch_memory + result.rooms + step % 2 * result.room;
    }
  }

  const detail_::PlannedScan& op_;  // whoever runs a kernel keeps its graph, and so its op, alive
  Body body_;
  Index stacks_;
  std::vector<Index> input_bytes_;
  std::vector<Result> results_;
};

/// When a plan first and last uses each of its buffers.
struct Uses {
  explicit Uses(const Plan& plan) : first(plan.buffers.size(), -1), last(first) {
    for (const Plan::Step& step : plan.steps(Stage::forward)) {
      for (const Id buffer : std::span(plan.operands).subspan(step.first, step.inputs + step.outputs)) {
        if (first[buffer] < 0) first[buffer] = step.first;
        last[buffer] = step.first;
      }
    }
  }

  std::vector<Index> first, last;
};

/// A large output can take the place of an input that each tile has done with. That is still in the cache.
void allow_overwriting(const detail_::Tiles& op, detail_::StepPreparation& node) {
  constexpr Index least_bytes = 64 << 10;
  std::vector<Uses> uses;
  uses.reserve(op.bodies.size());
  for (const auto& body : op.bodies) uses.emplace_back(*body);
  std::list<int> free(op.varying);
  std::iota(free.begin(), free.end(), 0);
  for (int output = 0; output < std::ssize(op.outputs); ++output) {
    if (op.outputs[output].bytes() < least_bytes) continue;
    const auto input = std::ranges::find_if(free, [&](int i) {
      return node.inputs[i].bytes() == op.outputs[output].bytes() &&
             std::ranges::all_of(op.tiles, [&](const auto& tile) {
               const Plan& plan = *op.bodies[tile.body];
               return uses[tile.body].last[plan.inputs[i]] < uses[tile.body].first[plan.outputs[output]] &&
                      tile.offsets[i] == tile.offsets[op.varying + output] &&
                      plan.buffers[plan.inputs[i]].bytes == plan.buffers[plan.outputs[output]].bytes;
             });
    });
    if (input == free.end()) continue;
    node.aliases.push_back({output, *input});
    free.erase(input);
  }
}

void run_tile(const detail_::Tiles& op, Index number, const Body& body, const Call& call, std::byte* memory) {
  const std::vector<Index>& offsets = op.tiles[number].offsets;
  std::byte** places = body.bind(call, memory);
  std::byte** results = places + body.inputs();
  for (Index i = 0; i < op.varying; ++i) places[i] = input_of(call, i) + offsets[i];
  for (Index i = 0; i < std::ssize(op.outputs); ++i) results[i] = call.out<std::byte>(i) + offsets[op.varying + i];
  body.run(memory, "tile", number);
  for (Index i = 0; i < std::ssize(op.outputs); ++i) {
    if (const std::byte* written = places[body.place_of_result(i)]; written != results[i])
      std::copy_n(written, body.result_bytes(i), results[i]);
  }
}

}  // namespace

Kernel prepare_scan(const detail_::PlannedScan& op, Preparation& node) { return ScanKernel(op, node); }

// Each thread has scratch memory of its own, so they share no cache line there, and may drift apart.
Kernel prepare_tiles(const detail_::Tiles& op, detail_::StepPreparation& node) {
  std::vector<Body> bodies;
  Index pitch = 0;
  for (const auto& plan : op.bodies) pitch = std::max(pitch, bodies.emplace_back(*plan, op.varying).bytes());
  const Split split(std::ssize(op.tiles), std::ssize(op.tiles), node.device);
  node.reserve<std::byte>(pitch * split.parts());
  allow_overwriting(op, node);
  return [&op, bodies, pitch, split](const Call& call) {
    split.run([&](Index first, Index last, Index part) {
      for (Index number = first; number < last; ++number)
        run_tile(op, number, bodies[op.tiles[number].body], call, call.scratch_memory + part * pitch);
    });
  };
}

}  // namespace cotan::cpu
