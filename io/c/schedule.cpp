#include <cotan/compiler/fusion/fused.hpp>
#include <cotan/compiler/planned.hpp>
#include <cotan/io/c/ops.hpp>
#include <cotan/io/c/schedule.hpp>
#include <cotan/ops/nodes/history.hpp>

namespace cotan::c {
namespace {

using detail::Plan;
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
    for (const detail::Stage stage : detail::all_stages) {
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
    if (const auto* scan = op_cast<detail::PlannedScan>(step.node->op)) return add_scan(*scan, statement);
    if (const detail::Loop* loop = loop_of(step.node->op)) {
      for (const detail::Loop::Store& store : loop->stores) {
        if (is_narrow_sum(*loop, store))
          statement.outputs.push_back(add_to_arena({DType::f64, type_of(plan_.outputs_of(step)[store.output]).shape}));
      }
    }
    if (op_cast<detail::CachedAttention>(step.node->op) != nullptr) {
      const Types inputs = plan_.graph.input_types(*step.node);
      statement.outputs.push_back(add_to_arena({inputs[0].dtype, {inputs[3].shape[1] + inputs[1].shape[1]}}));
    }
    schedule_.statements.push_back(std::move(statement));
  }

  /// The scan's last outputs hold the carried values all along.
  void add_scan(const detail::PlannedScan& loop, Statement scan) {
    const Plan& plan = *loop.body;
    Scheduler body(schedule_, plan, depth_ + 1);
    const std::string counter = message("t", depth_);
    const auto step_of = [&](const Slot& stack, Id buffer) {
      return Slot{stack.buffer, stack.position.plus(counter, body.type_of(buffer).size())};
    };
    const Index stacks = std::ssize(scan.outputs) - loop.carried;
    std::vector<Slot> results = scan.outputs;
    for (Index i = 0; i < stacks; ++i) body.bind(plan.outputs[i], results[i] = step_of(results[i], plan.outputs[i]));
    for (Index i = 0; i < std::ssize(scan.inputs); ++i) {
      const Id input = plan.inputs[i];
      if (i < loop.carried) {
        copy(scan.inputs[i], results[stacks + i], body.type_of(input).size());
        body.bind(input, results[stacks + i]);
      } else {
        body.bind(input, i < loop.carried + loop.sliced ? step_of(scan.inputs[i], input) : scan.inputs[i]);
      }
    }

    schedule_.statements.push_back(
        {Kind::begin_loop, {}, scan.outputs, scan.graph, scan.node, loop.length, counter, loop.reverse});
    body.add_steps();
    for (std::size_t i = 0; i < results.size(); ++i) body.copy_out(plan.outputs[i], results[i]);
    std::ranges::copy(scan.outputs, std::back_inserter(scan.inputs));
    schedule_.statements.push_back({Kind::end_loop, scan.inputs});
  }

  Schedule& schedule_;
  const Plan& plan_;
  int depth_;
  std::map<Id, Slot> slots_;
};

}  // namespace

// The outputs are written last. So a failed call leaves them alone, and they may be the inputs' own memory.
Schedule::Schedule(const detail::PlainProgram& program, const Parameters& state,
                   const std::vector<std::string>& members)
    : plan(plan_without_state(program, state)) {
  const detail::Computation& computation = program.computation;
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
  for (const detail::Update& update : computation.updates) {
    for (const Parameter& target : update.targets) {
      const Index number = std::ranges::find(state, target) - state.begin();
      scheduler.copy_out(*result++, scheduler.slot_of(plan.inputs[arguments + number]));
    }
  }
  place_buffers(*this);
}

const detail::Loop* loop_of(const OpPtr& op) {
  if (const auto* fused = op_cast<detail::Fused>(op)) return &fused->loop;
  const auto* walk = op_cast<Walk>(op);
  return walk != nullptr ? &walk->loop : nullptr;
}

bool is_narrow_sum(const detail::Loop& loop, const detail::Loop::Store& store) {
  return store.combine == detail::Loop::Combine::sum && loop.dtype_of(store.value) != DType::f64;
}

}  // namespace cotan::c
