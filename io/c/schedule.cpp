#include <cotan/compiler/fusion/fused.hpp>
#include <cotan/compiler/planned.hpp>
#include <cotan/io/c/schedule.hpp>
#include <cotan/ops/nodes/history.hpp>

namespace cotan::c {
namespace {

using detail_::Plan;
using Kind = Statement::Kind;
using Place = Buffer::Place;

/// Appends the steps of one plan.
class Scheduler {
 public:
  Scheduler(Schedule& schedule, const Plan& plan, int depth) : schedule_(schedule), plan_(plan), depth_(depth) {}

  /// Gives one of the plan's buffers a place, unless it has one.
  void bind(Id buffer, const Slot& slot) { slots_.try_emplace(buffer, slot); }

  Slot add(Place place, const Type& type, const std::string& array, const Tensor* constant = nullptr) {
    schedule_.buffers.push_back({place, type.dtype, type.size(), array, 0, constant});
    return {schedule_.buffers.size() - 1};
  }
  Slot add_to_arena(const Type& type) { return add(Place::arena, type, arena_name(type.dtype)); }

  Slot slot_of(Id number) {
    if (const auto known = slots_.find(number); known != slots_.end()) return known->second;
    const Plan::Buffer& buffer = plan_.buffers[number];
    if (buffer.place != Plan::Place::constant) return slots_[number] = add_to_arena(type_of(number));
    return slots_[number] = add(Place::constant, type_of(number), "", &plan_.constant(buffer));
  }

  const Type& type_of(Id buffer) const { return plan_.graph.type(plan_.buffers[buffer].value); }

  void copy(const Slot& from, const Slot& to, Index count) {
    if (from != to && count > 0)
      schedule_.statements.push_back({.kind = Kind::copy, .inputs = {from}, .outputs = {to}, .count = count});
  }

  void copy_out(Id buffer, const Slot& to) { copy(slot_of(buffer), to, type_of(buffer).size()); }

  void add_steps() {
    for (const detail_::Stage stage : detail_::all_stages) {
      for (const Plan::Step& step : plan_.steps(stage)) {
        if (!step.is_view) add_step(step);
      }
    }
  }

 private:
  void add_step(const Plan::Step& step) {
    Statement statement{.kind = Kind::step, .graph = &plan_.graph, .node = step.node};
    for (const Id input : plan_.inputs_of(step)) statement.inputs.push_back(slot_of(input));
    for (const Id output : plan_.outputs_of(step)) statement.outputs.push_back(slot_of(output));
    if (step.node == nullptr) return copy_out(plan_.inputs_of(step)[0], statement.outputs[0]);
    if (const auto* scan = op_cast<detail_::PlannedScan>(step.node->op)) return add_scan(*scan, statement);
    if (const auto* tiles = op_cast<detail_::Tiles>(step.node->op)) return add_tiles(*tiles, statement);
    if (op_cast<detail_::CachedAttention>(step.node->op) != nullptr) {
      const Types inputs = plan_.graph.input_types(*step.node);
      statement.outputs.push_back(add_to_arena({inputs[0].dtype, {inputs[3].shape[1] + inputs[1].shape[1]}}));
    }
    schedule_.statements.push_back(std::move(statement));
  }

  /// The scan's last outputs hold the carried values all along.
  void add_scan(const detail_::PlannedScan& loop, const Statement& scan) {
    const Plan& plan = *loop.body;
    Scheduler body(schedule_, plan, depth_ + 1);
    const std::string counter = message("t", depth_);
    const auto step_of = [&](const Slot& stack, Id buffer) {
      return Slot{stack.buffer, stack.position.plus(counter, body.type_of(buffer).size())};
    };
    const Index stacks = std::ssize(scan.outputs) - loop.carried;
    std::vector<Slot> results = scan.outputs;
    for (Index i = 0; i < stacks; ++i) results[i] = step_of(results[i], plan.outputs[i]);
    for (Index i = 0; i < std::ssize(scan.inputs); ++i) {
      const Id input = plan.inputs[i];
      if (i < loop.carried) {
        copy(scan.inputs[i], results[stacks + i], body.type_of(input).size());
        body.bind(input, results[stacks + i]);
      } else {
        body.bind(input, i < loop.carried + loop.sliced ? step_of(scan.inputs[i], input) : scan.inputs[i]);
      }
    }
    add_loop(body, results, scan, loop.length, loop.reverse);
  }

  /// Tiles of one size that are evenly spaced are a loop.
  void add_tiles(const detail_::Tiles& op, const Statement& whole) {
    for (auto first = op.tiles.begin(), end = first; first != op.tiles.end(); first = end) {
      const auto gaps = [](const detail_::Tiles::Tile& tile, const detail_::Tiles::Tile& next) {
        std::vector<Index> all;
        std::ranges::transform(next.offsets, tile.offsets, std::back_inserter(all), std::minus());
        return all;
      };
      for (++end; end != op.tiles.end() && end->body == first->body && gaps(end[-1], *end) == gaps(*first, first[1]);)
        ++end;
      const std::vector<Index> gap = gaps(*first, end - first > 1 ? first[1] : *first);
      const std::string counter = message("t", depth_);
      const auto part_of = [&](const Slot& slot, std::size_t operand) {
        const Index bytes = size_of(schedule_.buffers[slot.buffer].dtype);
        return Slot{slot.buffer,
                    slot.position.plus(first->offsets[operand] / bytes).plus(counter, gap[operand] / bytes)};
      };
      const Plan& plan = *op.bodies[first->body];
      Scheduler body(schedule_, plan, depth_ + 1);
      for (Index i = 0; i < std::ssize(plan.inputs); ++i)
        body.bind(plan.inputs[i], i < op.varying ? part_of(whole.inputs[i], i) : whole.inputs[i]);
      std::vector<Slot> results = whole.outputs;
      for (std::size_t i = 0; i < results.size(); ++i) results[i] = part_of(results[i], op.varying + i);
      add_loop(body, results, whole, end - first, false);
    }
  }

  void add_loop(Scheduler& body, const std::vector<Slot>& results, Statement whole, Index count, bool reverse) {
    const std::vector<Id>& outputs = body.plan_.outputs;
    for (std::size_t i = 0; i < results.size(); ++i) {
      if (results[i] != whole.outputs[i]) body.bind(outputs[i], results[i]);
    }
    schedule_.statements.push_back(
        {Kind::begin_loop, {}, whole.outputs, whole.graph, whole.node, count, message("t", depth_), reverse});
    body.add_steps();
    for (std::size_t i = 0; i < results.size(); ++i) body.copy_out(outputs[i], results[i]);
    std::ranges::copy(whole.outputs, std::back_inserter(whole.inputs));
    schedule_.statements.push_back({Kind::end_loop, whole.inputs});
  }

  Schedule& schedule_;
  const Plan& plan_;
  int depth_;
  std::map<Id, Slot> slots_;
};

}  // namespace

// The outputs are written last. So a failed call leaves them alone, and they may be the inputs' own memory.
Schedule::Schedule(const detail_::PlainProgram& program, const Parameters& state,
                   const std::vector<std::string>& members)
    : plan(plan_without_state(program, state)) {
  const detail_::Computation& computation = program.computation;
  Scheduler scheduler(*this, plan, 0);
  const std::size_t arguments = computation.inputs.size();
  for (std::size_t i = 0; i < plan.inputs.size(); ++i) {
    const Type& type = scheduler.type_of(plan.inputs[i]);
    scheduler.bind(plan.inputs[i], i < arguments
                                       ? scheduler.add(Place::argument, type, message("input", i))
                                       : scheduler.add(Place::state, type, "memory->" + members[i - arguments]));
  }
  scheduler.add_steps();
  place_records(*this);
  auto result = plan.outputs.begin();
  for (std::size_t i = 0; i < computation.outputs.size() + computation.gradients.size(); ++i, ++result)
    scheduler.copy_out(*result, scheduler.add(Place::argument, scheduler.type_of(*result), message("output", i)));
  for (const detail_::Update& update : computation.updates) {
    for (const Parameter& target : update.targets) {
      const Index number = std::ranges::find(state, target) - state.begin();
      scheduler.copy_out(*result++, scheduler.slot_of(plan.inputs[arguments + number]));
    }
  }
  straighten(*this);
  place_buffers(*this);
}

const detail_::Loop* loop_of(const OpPtr& op) {
  if (const auto* fused = op_cast<detail_::Fused>(op)) return &fused->loop;
  const auto* walk = op_cast<Walk>(op);
  return walk != nullptr ? &walk->loop : nullptr;
}

const Contraction* contraction_of(const OpPtr& op) {
  const auto* fused = op_cast<detail_::Fused>(op);
  return op_cast<Contraction>(fused != nullptr && fused->head ? fused->head : op);
}

}  // namespace cotan::c
