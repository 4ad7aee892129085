#include <cotan/compiler/fusion/fused.hpp>
#include <cotan/compiler/planned.hpp>
#include <cotan/io/c/ops.hpp>
#include <cotan/io/c/schedule.hpp>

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

  Slot add(const Buffer& buffer) {
    schedule_.buffers.push_back(buffer);
    return {schedule_.buffers.size() - 1};
  }

  Slot slot_of(Id number) {
    if (const auto known = slots_.find(number); known != slots_.end()) return known->second;
    const Plan::Buffer& buffer = plan_.buffers[number];
    const bool is_constant = buffer.place == Plan::Place::constant;
    return slots_[number] = add({is_constant ? Place::constant : Place::arena, type_of(number).dtype,
                                 type_of(number).size(), 0, is_constant ? &plan_.constant(buffer) : nullptr});
  }

  const Type& type_of(Id buffer) const { return plan_.graph.type(plan_.buffers[buffer].value); }

  void copy(const Slot& from, const Slot& to, Index count) {
    if (from != to && count > 0)
      schedule_.statements.push_back({.kind = Kind::copy, .inputs = {from}, .outputs = {to}, .count = count});
  }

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
    if (step.node == nullptr)
      return copy(statement.inputs[0], statement.outputs[0], type_of(plan_.outputs_of(step)[0]).size());
    if (const auto* scan = op_cast<detail::PlannedScan>(step.node->op)) return add_scan(*scan, statement);
    if (const detail::Loop* loop = loop_of(step.node->op)) {
      for (const detail::Loop::Store& store : loop->stores) {
        if (is_narrow_sum(*loop, store))
          statement.outputs.push_back(
              add({Place::arena, DType::f64, type_of(plan_.outputs_of(step)[store.output]).size()}));
      }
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
    for (std::size_t i = 0; i < results.size(); ++i)
      copy(body.slot_of(plan.outputs[i]), results[i], body.type_of(plan.outputs[i]).size());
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
Schedule::Schedule(const PureFunction& function) {
  const Plan& plan = function.plan;
  Scheduler scheduler(*this, plan, 0);
  const Index arguments = std::ssize(function.arguments);
  for (Index i = 0; i < std::ssize(plan.inputs); ++i) {
    const Type& type = scheduler.type_of(plan.inputs[i]);
    const bool is_state = i >= arguments;
    scheduler.bind(plan.inputs[i], scheduler.add({is_state ? Place::state : Place::input, type.dtype, type.size(),
                                                  is_state ? i - arguments : i}));
  }
  scheduler.add_steps();
  auto result = plan.outputs.begin();
  for (const Type& type : function.results) {
    const Slot output = scheduler.add({Place::output, type.dtype, type.size(), result - plan.outputs.begin()});
    scheduler.copy(scheduler.slot_of(*result++), output, type.size());
  }
  for (const Index number : function.written) {
    const Id state = plan.inputs[arguments + number];
    scheduler.copy(scheduler.slot_of(*result++), scheduler.slot_of(state), scheduler.type_of(state).size());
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
