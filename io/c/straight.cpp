// Runs of small steps as straight scalar code. Each element is a variable, so slices and transposes cost nothing, and
// neither do the zeros and ones of a Jacobian's seeds.
#include <cotan/compiler/fusion/fused.hpp>
#include <cotan/io/c/scalar.hpp>
#include <cotan/io/c/schedule.hpp>
#include <cotan/io/c/steps.hpp>
#include <cotan/ops/math/elementwise.hpp>
#include <cotan/ops/nodes/elementwise.hpp>

namespace cotan::c {
namespace {

using detail_::Loop;
using functors::All;

constexpr Index most_points = 512;            // of one step
constexpr Index most_depth = 2000;            // of a chain of operations, since values are written by recursion
constexpr Index most_lines = 20'000;          // of all runs together, which take a compiler a second or two
constexpr std::size_t most_parameters = 127;  // which is all that C99 promises

Index lines_of(const Statement& run) { return std::ranges::count(run.text, '\n'); }

/// Calls `visit` with the place in each array of each point of the axes.
void for_each_point(std::span<const Axis> axes, std::vector<Index> places,
                    const std::function<void(const std::vector<Index>&)>& visit) {
  if (axes.empty()) return visit(places);
  for (Index i = 0; i < axes[0].size; ++i) {
    for_each_point(axes.subspan(1), places, visit);
    std::ranges::transform(places, axes[0].strides, places.begin(), std::plus());
  }
}

/// About how many instructions vectors of a middling width take for so much work at each point.
Index vector_cost(std::span<const Axis> axes, DType dtype, Index work) {
  const Index longest = axes.empty() ? 1 : std::ranges::max(axes, {}, &Axis::size).size;
  return points_of(axes) / longest * ((longest - 1) / machines[1].lanes(dtype) + 1) * work;
}

/// Steps that have been done on scalars.
class ScalarRun {
 public:
  explicit ScalarRun(const Schedule& schedule) : schedule_(schedule) {}

  /// Does the step too, unless vectors would do it much better.
  bool add(const Statement& step) {
    if (step.kind != Statement::Kind::step || depth_ > most_depth || allowance_ > most_lines) return false;
    const Loop* loop = loop_of(step.node->op);
    const Contraction* product = contraction_of(step.node->op);
    const auto is_large = [&](const Slot& slot) { return schedule_.buffers[slot.buffer].size > most_points; };
    if ((loop == nullptr && product == nullptr) || (loop != nullptr && loop->size() > most_points) ||
        (product != nullptr && points_of(product->axes) > 8 * most_points) ||
        std::ranges::any_of(step.outputs, is_large))
      return false;

    scalar_cost_ = vector_cost_ = 0;
    fresh_.clear();
    if (product != nullptr) multiply(*product, step);
    if (loop != nullptr) compute(*loop, step);
    if (scalar_cost_ > 2 * vector_cost_ + 16) return false;
    for (const auto& [element, value] : fresh_) written_.insert_or_assign(element, value);
    allowance_ += vector_cost_ + 12;  // a step also waits for the stores of the one before it
    return true;
  }

  /// One statement that writes the slots which are `needed`, unless the steps are better as they are.
  std::optional<Statement> finish(const std::function<bool(const Slot&)>& needed) const {
    Body trial;
    for (const auto& [element, value] : written_) {
      if (needed(slots_[element.first])) trial.name_of(value.value);
    }
    Statement whole{.kind = Statement::Kind::straight};
    const auto add = [&](std::vector<Slot>& list, const char* form, std::size_t number) {
      const Slot& slot = slots_[number];
      if (!list.empty() && list.back() == slot) return;
      list.push_back(slot);
      whole.parameters.push_back(message(replaced(form, '~', type_name(schedule_.buffers[slot.buffer].dtype)), number));
    };
    Body code;
    for (const auto& [element, value] : loaded_) {  // they all come first, so that an output can be any input
      if (!trial.has(value)) continue;
      add(whole.inputs, "const ~* x", element.first);
      code.name_of(value);
    }
    for (const Value& value : calls_) {  // since all registers are lost in a call of the C library
      if (trial.has(value)) code.name_of(value);
    }
    for (const auto& [element, value] : written_) {
      if (!needed(slots_[element.first])) continue;
      add(whole.outputs, "~* y", element.first);
      code.line("y", element.first, "[", element.second, "] = ", code.name_of(value.plain()), ";");
    }
    whole.text = code.text();
    const bool is_better = lines_of(whole) <= allowance_ && whole.parameters.size() <= most_parameters;
    return is_better ? std::optional(whole) : std::nullopt;
  }

 private:
  /// The number of a slot, and a place in it.
  using Element = std::pair<std::size_t, Index>;

  Element element(const Slot& slot, Index place) {
    const auto [known, is_new] = numbers_.try_emplace(slot, slots_.size());
    if (is_new) slots_.push_back(slot);
    return {known->second, place};
  }

  Scalar read(const Slot& slot, Index place) {
    const Buffer& buffer = schedule_.buffers[slot.buffer];
    if (buffer.constant != nullptr && slot.position.is_zero() && is_floating(buffer.dtype) && !is_half(buffer.dtype))
      return {Value(buffer.constant->at(place), buffer.dtype)};
    const Element own = element(slot, place);
    for (const std::map<Element, Scalar>* values : {&fresh_, &written_}) {
      if (const auto known = values->find(own); known != values->end()) return known->second;
    }
    return {loaded_.try_emplace(own, ValueType{buffer.dtype}, message("x", own.first, "[", place, "]")).first->second};
  }

  Scalar apply(const Loop::Instruction& instruction, const std::vector<Scalar>& x, bool is_derivative) {
    const auto [result, takes_work] = simplified(instruction, x, is_derivative);
    if (takes_work) scalar_cost_ += work_of(instruction);
    if (work_of(instruction) > 1) calls_.push_back(result.value);
    return result;
  }

  static Scalar converted(const Scalar& x, DType dtype) {
    if (x.value.number()) return {Value(*x.value.number(), dtype), 1, x.is_derived};
    return x.value.type().dtype == dtype ? x : Scalar{cast(x.plain(), dtype), 1, x.is_derived};
  }

  /// Adds to one of the `totals`.
  template <class Functor>
  void accumulate(std::map<Index, Scalar>& totals, Index place, const Scalar& term) {
    const DType dtype = term.value.type().dtype;
    const double nothing = std::is_same_v<Functor, functors::Add> ? 0 : -std::numeric_limits<double>::infinity();
    Scalar& total = totals.try_emplace(place, Scalar{Value(nothing, dtype)}).first->second;
    total = apply({All::position<Functor>(), dtype, dtype, {}, 2}, {term, total}, false);
  }

  /// What no term reaches is 0.
  void write(const Statement& step, int output, const std::map<Index, Scalar>& totals) {
    const Type& type = step.graph->type(step.node->first_output + output);
    for (Index place = 0; place < type.size(); ++place) {
      const Scalar total = totals.contains(place) ? totals.at(place) : Scalar{Value(0)};
      fresh_[element(step.outputs[output], place)] = converted(total, type.dtype);
    }
  }

  void multiply(const Contraction& op, const Statement& step) {
    const DType dtype = op.result.dtype;
    const Loop::Instruction times{All::position<functors::Multiply>(), dtype, dtype, {}, 2};
    std::map<Index, Scalar> totals;
    for_each_point(op.axes, {op.starts[0], op.starts[1], 0}, [&](const std::vector<Index>& at) {
      const std::vector factors{read(step.inputs[0], at[0]), read(step.inputs[1], at[1])};
      accumulate<functors::Add>(totals, at[2], apply(times, factors, step.node->origin.differentiated != nullptr));
    });
    write(step, 0, totals);
    vector_cost_ += vector_cost(op.axes, dtype, 2);
    depth_ += points_of(op.axes) / std::ssize(totals);
  }

  void compute(const Loop& loop, const Statement& step) {
    std::vector<bool> is_derivative;  // of each instruction
    for (const detail_::FusedPart& part : detail_::parts_of(step.node->op)) {
      if (op_cast<detail_::Map>(part.op) != nullptr) is_derivative.push_back(part.origin.differentiated != nullptr);
    }
    is_derivative.resize(loop.instructions.size());
    const std::vector<Axis> axes = axes_of(loop, loop.shape());
    std::vector<Index> starts;
    starts.reserve(loop.loads.size() + loop.stores.size());
    for (const Loop::Load& load : loop.loads) starts.push_back(load.access.start);
    for (const Loop::Store& store : loop.stores) starts.push_back(store.access.start);

    std::vector<std::map<Index, Scalar>> totals(loop.stores.size());
    for_each_point(axes, starts, [&](const std::vector<Index>& at) {
      std::vector<Scalar> values;
      values.reserve(loop.loads.size() + loop.instructions.size());
      for (const Loop::Load& load : loop.loads)
        values.push_back(read((load.is_output ? step.outputs : step.inputs)[load.buffer], at[values.size()]));
      for (std::size_t i = 0; i < loop.instructions.size(); ++i)
        values.push_back(apply(loop.instructions[i], operands_of(loop.instructions[i], values), is_derivative[i]));
      for (std::size_t i = 0; i < loop.stores.size(); ++i)
        store(loop.stores[i], step, at[loop.loads.size() + i], values[loop.stores[i].value], totals[i]);
    });
    for (std::size_t i = 0; i < loop.stores.size(); ++i) {
      if (totals[i].empty()) continue;
      write(step, loop.stores[i].output, totals[i]);
      depth_ += loop.size() / std::ssize(totals[i]);
    }
    vector_cost_ += vector_cost(axes, loop.dtype_of(0), work_of(loop) + std::ssize(starts));
    depth_ += std::ssize(loop.instructions);
  }

  void store(const Loop::Store& store, const Statement& step, Index place, const Scalar& value,
             std::map<Index, Scalar>& totals) {
    switch (store.combine) {
      case Loop::Combine::assign: fresh_[element(step.outputs[store.output], place)] = value; break;
      case Loop::Combine::max: accumulate<functors::Maximum>(totals, place, value); break;
      case Loop::Combine::sum: accumulate<functors::Add>(totals, place, converted(value, DType::f64));
    }
  }

  const Schedule& schedule_;
  std::vector<Slot> slots_;
  std::map<Slot, std::size_t> numbers_;
  std::map<Element, Value> loaded_;
  std::map<Element, Scalar> written_, fresh_;  // the last are of the step at hand, as are the costs
  std::vector<Value> calls_;
  Index scalar_cost_ = 0, vector_cost_ = 0;
  Index allowance_ = 0;
  Index depth_ = 0;
};

}  // namespace

void straighten(Schedule& schedule) {
  constexpr Index fewest_steps = 2;
  const std::vector<Statement> old = std::exchange(schedule.statements, {});
  std::vector<Index> last_read(schedule.buffers.size(), -1);
  for (Index time = 0; time < std::ssize(old); ++time) {
    for (const Slot& input : old[time].inputs) last_read[input.buffer] = time;
  }
  Index lines = 0;
  for (Index first = 0, end = 0; first < std::ssize(old); first = end) {
    ScalarRun run(schedule);
    while (lines < most_lines && end < std::ssize(old) && run.add(old[end])) ++end;
    const auto is_needed = [&](const Slot& slot) { return last_read[slot.buffer] >= end; };
    if (std::optional<Statement> whole = end - first >= fewest_steps ? run.finish(is_needed) : std::nullopt) {
      lines += lines_of(*whole);
      whole->node = old[first].node;
      whole->count = end - first;
      schedule.statements.push_back(std::move(*whole));
      continue;
    }
    end = std::max(end, first + 1);
    schedule.statements.insert(schedule.statements.end(), old.begin() + first, old.begin() + end);
  }
}

}  // namespace cotan::c
