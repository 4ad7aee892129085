// The updates of an optimizer's step: check the gradients, accumulate them, clip them, and apply the rule. Each has two
// forms: a kernel for the program to run, and plain Vars for an exporter.
#include <cotan/ops/logic.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/nodes/guard.hpp>
#include <cotan/ops/nodes/indexing.hpp>
#include <cotan/ops/norm/passes.hpp>
#include <cotan/run/cpu/optimizer.hpp>
#include <cotan/run/cuda/kernels.hpp>
#include <cotan/train/detail/assign.hpp>
#include <cotan/train/detail/optimizer.hpp>

namespace cotan::detail_ {
namespace {

/// Gathers the values that must be finite for a step to go ahead.
class FinitenessCheck {
 public:
  /// It must still be finite after being multiplied by `headroom`.
  void add(const Var& value, const std::string& what, const Term& headroom = 1) {
    const DType dtype = compute_dtype(value.dtype());
    inputs_.insert(inputs_.end(), {cast(value, dtype), cast(headroom.in(value.graph(), dtype), dtype)});
    names_.push_back(message(value.graph().origin(), what));
  }

  Update as_kernel() const {
    const auto explain = [names = names_](Index value, bool finite) {
      return names[value] + (finite ? " is too large for the optimizer's arithmetic, so the step changed nothing. Clip "
                                      "it by value, or scale the loss down"
                                    : " is not finite, so the step changed nothing. The debug option guard_nan names "
                                      "the first op that gives NaN");
    };
    const auto prepare = [explain](Preparation& node) {
      if constexpr (has_cuda) {
        if (node.device.cuda) return cuda::prepare_require_finite(node, explain);
      }
      return cpu::prepare_require_finite(node, explain);
    };
    return {"check", prepare, inputs_};
  }

  Update as_plain() const {
    Update check{"check", {}, {}};
    for (std::size_t i = 0; i < names_.size(); ++i) {
      const Var finite = is_finite(inputs_[2 * i] * inputs_[2 * i + 1]);
      const Guard guard{"a check", names_[i] + " is not finite", /*is_of_finiteness=*/true};
      check.inputs.push_back(apply(guard, finite.graph().constant(Tensor()), finite));
    }
    return check;
  }

 private:
  Vars inputs_;
  std::vector<std::string> names_;
};

/// A Var for the built-in rules to compute with: its type lets them find the three functions below. An empty one is 0,
/// and a product with 0 adds no node.
struct RuleVar : Var {
  RuleVar(Var var = {}) : Var(std::move(var)) {}
};

RuleVar fma(double a, const Var& b, const Var& c) { return a == 0 ? c : a * b + c; }
RuleVar fma(const Var& a, const Var& b, const Term& c) { return a.has_value() ? a * b + c : c.var(); }
RuleVar finite_part(const RuleVar& w) { return where(is_finite(w), w, 0); }

/// The counterpart of `functors::Splat` for Vars.
struct ToDType {
  DType dtype;

  double operator()(double number) const { return number; }
  RuleVar operator()(const Var& factor) const { return factor.has_value() ? cast(factor, dtype) : factor; }
};

double largest_of(DType dtype) {
  return on_float(dtype, []<class T>(T) -> double { return std::numeric_limits<T>::max(); });
}

/// In f64, in which no square of an f32 overflows.
Var length_of(const Vars& gradients) {
  Var total = gradients[0].graph().constant(0, DType::f64);
  for (const Var& gradient : gradients) {
    const Var flat = reshape(gradient, {gradient.size()});
    total = total + sums(flat, flat, flat.graph().constant(zeros({1}, DType::f64))).gx;
  }
  return reshape(sqrt(total), {});
}

/// Which gradients of embeddings stay lists of rows: none, those whose other rows the step leaves alone, or all, which
/// only the CPU's kernel takes.
enum class Sparse : std::uint8_t { none, untouched, all };

class StepBuilder {
 public:
  /// Adds all that comes before the rule. Without a `loss`, the gradients are those that have accumulated already.
  StepBuilder(OptimizerData& optimizer, const Var& loss, const Parameters& trained, const Vars& gradients,
              Sparse sparse)
      : optimizer_(optimizer), graph_(gradients[0].graph()), trained_(trained) {
    if (loss.has_value()) check.add(loss, "the loss");
    for (std::size_t i = 0; i < trained.size(); ++i) {
      slots_.push_back(slots_with_values(trained[i]));
      const bool is_listed = sparse == Sparse::all || (sparse == Sparse::untouched &&
                                                       is_plain_sgd(*optimizer.rule.built_in, decay_of(trained[i])));
      const auto listed = is_listed ? sum_rows(gradients[i]) : std::nullopt;
      gradients_.push_back(listed ? listed->values : gradients[i]);
      rows_.push_back(listed ? listed->rows : Var());
      check.add(gradients_.back(), "the gradient of '" + trained[i].name() + "'", headroom(trained[i]));
    }
    if (loss.has_value() && optimizer.accumulated) accumulate();
    clip();
  }

  /// A built-in rule, as one kernel for all parameters.
  Update built_in_kernel() const {
    Update update{"update", {}, {}};
    const auto input = [&](const Var& var) {
      update.inputs.push_back(var);
      return static_cast<int>(update.inputs.size()) - 1;
    };
    std::vector<functors::UpdateOperands> operands;
    for (std::size_t i = 0; i < trained_.size(); ++i) {
      const auto first = static_cast<int>(update.targets.size());
      operands.push_back({.rate = input(rate_of(trained_[i])),
                          .gradient = input(gradients_[i]),
                          .rows = rows_[i].has_value() ? std::optional(input(rows_[i])) : std::nullopt,
                          .weights = first,
                          .state_tensors = state_tensors(),
                          .step_count = counts_steps() ? std::optional(first + 1 + state_tensors()) : std::nullopt,
                          .decay = decay_of(trained_[i])});
      update.targets.insert(update.targets.end(), slots_[i].begin(), slots_[i].end());
    }
    update.prepare = [operands, rule = *optimizer_.rule.built_in](Preparation& node) {
      if constexpr (has_cuda) {
        if (node.device.cuda) return cuda::prepare_update(node, operands, rule);
      }
      return cpu::prepare_update(node, operands, rule);
    };
    return update;
  }

  /// The same arithmetic in Vars.
  Update built_in_plain() const {
    Update update{"update", {}, {}};
    Vars moves;  // of tables. They check their indices, and so come before all that an exporter could store at once.
    for (std::size_t i = 0; i < trained_.size(); ++i) moves.push_back(rows_[i].has_value() ? move_of_table(i) : Var());
    for (std::size_t i = 0; i < trained_.size(); ++i) {
      if (moves[i].has_value()) {
        update.inputs.push_back(graph_.parameter(update.targets.emplace_back(slots_[i][0])) + moves[i]);
        continue;
      }
      std::vector<RuleVar> values;
      for (const Parameter& slot : slots_[i]) values.emplace_back(graph_.parameter(update.targets.emplace_back(slot)));
      const Var count = counts_steps() ? cast(values.back() += 1, DType::f64) : Var();
      RuleVar unkept;
      const auto step = [&](const auto& rule) {
        rule.apply(ToDType{values[0].dtype()}, rule.at(rate_of(trained_[i]), count, decay_of(trained_[i])),
                   RuleVar(gradients_[i]), values[0], state_tensors() > 0 ? values[1] : unkept,
                   state_tensors() > 1 ? values[2] : unkept);
      };
      std::visit(step, *optimizer_.rule.built_in);
      update.inputs.insert(update.inputs.end(), values.begin(), values.end());
    }
    return update;
  }

  /// Nothing is known of a user's rule's arithmetic, so all that it gives is checked before any of it is stored.
  Update custom_rule() {
    Parameters targets;
    Vars values;
    for (std::size_t i = 0; i < trained_.size(); ++i) {
      const Parameter& parameter = trained_[i];
      for (const auto& [place, value] :
           optimizer_.rule.call_custom(slots_[i], {gradients_[i]}, rate_of(parameter), decay_of(parameter))) {
        const Type& type = targets.emplace_back(slots_[i][place]).value().type();
        const std::string what =
            message("the new ", place == 0 ? "value" : targets.back().name(), " of '", parameter.name(), "'");
        graph_.require(value.type() == type, what, " must be ", type, ", but the optimizer's rule gave ", value.type());
        if (is_floating(type.dtype)) check.add(value, what);
        values.push_back(value);
      }
    }
    return assignments(targets, values);
  }

  /// The whole step, from one of those three. While gradients accumulate, the rule is skipped.
  std::vector<Update> as_kernels(Update rule) const {
    if (due_.has_value()) {
      rule.prepare = [prepare = rule.prepare, last = std::ssize(rule.inputs)](Preparation& node) -> Kernel {
        return [kernel = prepare(node), last, on_gpu = node.device.cuda](Call call) {
          cuda::Queue queue = *call.queue;
          queue.only_if = call.in<bool>(last);
          call.queue = &queue;
          if (on_gpu || *queue.only_if) kernel(call);
        };
      };
      rule.inputs.push_back(due_);
    }
    return in_order(check.as_kernel(), rule);
  }

  std::vector<Update> as_plain(const Update& guards, Update rule) const {
    for (std::size_t i = 0; due_.has_value() && i < rule.targets.size(); ++i)
      rule.inputs[i] = where(due_, rule.inputs[i], graph_.parameter(rule.targets[i]));
    return in_order(guards, rule);
  }

  FinitenessCheck check;

 private:
  std::vector<Update> in_order(const Update& first, const Update& last) const {
    std::vector<Update> all{first};
    all.insert(all.end(), accumulation_.begin(), accumulation_.end());
    all.push_back(last);
    return all;
  }

  /// What plain SGD adds to a table. The rows of zeros at the end of the list go to the last row.
  Var move_of_table(std::size_t i) const {
    const Shape& shape = trained_[i].value().shape();
    const Var rows = reshape(gradients_[i], prepended(rows_[i].size(), shape.slice(1, shape.size())));
    return apply(Gather{0, /*allow_negative=*/false, shape}, cast(-rate_of(trained_[i]), rows.dtype()) * rows,
                 minimum(rows_[i], shape[0] - 1));
  }

  bool counts_steps() const { return std::holds_alternative<functors::AdamRule>(*optimizer_.rule.built_in); }
  int state_tensors() const { return static_cast<int>(slots_[0].size()) - (counts_steps() ? 2 : 1); }

  /// The parameter and the rule's state. A user's rule gives its state a value when it asks for it.
  Parameters slots_with_values(const Parameter& parameter) const {
    Parameters slots = optimizer_.slots_of(parameter);
    slots[0] = parameter;  // under its name in this model
    for (const Parameter& slot : std::span(slots).subspan(1)) {
      if (optimizer_.rule.built_in || slot.name() == "gradient_sum")
        read_state(graph_, slot, slot.name() == "step" ? Type{DType::i64} : parameter.value().type(), parameter);
    }
    if (optimizer_.accumulated) slots.pop_back();
    return slots;
  }

  Var rate_of(const Parameter& parameter) const {
    return graph_.parameter(optimizer_.rate) * graph_.parameter(optimizer_.rate_factor) *
           optimizer_.group_of(parameter).rate_factor;
  }

  double decay_of(const Parameter& parameter) const {
    if (parameter.role() == Role::undecayed_weight) return 0;
    return optimizer_.group_of(parameter).weight_decay.value_or(optimizer_.rule.weight_decay);
  }

  /// A gradient that is still finite after being multiplied by this cannot overflow in the rule. RmsProp and Adam
  /// square it, and Sgd steps in proportion to a sum of gradients.
  Var headroom(const Parameter& parameter) const {
    const double largest = largest_of(parameter.value().dtype());
    const std::optional<functors::BuiltInRule>& rule = optimizer_.rule.built_in;
    const auto* sgd = rule ? std::get_if<functors::SgdRule>(&*rule) : nullptr;
    Var factor = rule && sgd == nullptr ? graph_.constant(2 * std::sqrt(largest), DType::f64)
                                        : maximum(rate_of(parameter), 1) / (sgd != nullptr ? 1 - sgd->momentum : 1);
    for (const auto& limit : {optimizer_.clip_value, optimizer_.clip_norm}) {
      if (limit) factor = where(graph_.parameter(*limit) * factor < largest, 1, factor);
    }
    return factor;
  }

  void accumulate() {
    const auto steps = static_cast<double>(optimizer_.options.accumulate);
    const Var count = graph_.parameter(*optimizer_.accumulated) + 1;
    due_ = count >= steps;
    accumulation_.push_back(assignment(*optimizer_.accumulated, where(due_, 0, count)));
    for (std::size_t i = 0; i < trained_.size(); ++i) {
      const Parameter& total = optimizer_.slots_of(trained_[i]).back();
      gradients_[i] = graph_.parameter(total) + gradients_[i] / steps;
      accumulation_.push_back(assignment(total, where(due_, 0, gradients_[i])));
    }
  }

  void clip() {
    if (optimizer_.clip_value) {
      for (Var& gradient : gradients_) {
        const Var limit = cast(graph_.parameter(*optimizer_.clip_value), gradient.dtype());
        gradient = cotan::clip(gradient, -limit, limit);
      }
    }
    if (optimizer_.clip_norm) {
      const Var limit = graph_.parameter(*optimizer_.clip_norm);
      const Var factor = minimum(limit / (length_of(gradients_) + 1e-6), 1);
      // A length that overflows, or a factor that underflows, would make a step of zero.
      const bool any_f32 = std::ranges::count(gradients_, DType::f32, &Var::dtype) > 0;
      const Var usable = equal(limit, 0) | (factor >= 4 / largest_of(any_f32 ? DType::f32 : DType::f64));
      check.add(where(usable, factor, largest_of(DType::f64)), "the gradient's length", 2);
      for (Var& gradient : gradients_) gradient = gradient * cast(factor, gradient.dtype());
    }
  }

  OptimizerData& optimizer_;
  Graph graph_;
  const Parameters& trained_;
  std::vector<Parameters> slots_;
  Vars gradients_;
  Vars rows_;  // of each gradient that is sparse
  std::vector<Update> accumulation_;
  Var due_;  // with accumulation, whether the weights move in this step
};

}  // namespace

StepUpdates OptimizerData::updates_for(const Var& loss, const Parameters& trained, const Vars& gradients,
                                       const Device& device) {
  StepBuilder portable(*this, loss, trained, gradients,
                       rule.built_in && !accumulated ? Sparse::untouched : Sparse::none);
  if (!rule.built_in) {
    const Update update = portable.custom_rule();
    return {portable.as_kernels(update), portable.as_plain(portable.check.as_plain(), update)};
  }
  // With its check first among the nodes too, an exporter can store a built-in rule's results as it computes them.
  const Update guards = portable.check.as_plain();
  const std::vector<Update> plain = portable.as_plain(guards, portable.built_in_plain());
  const StepBuilder fast(*this, loss, trained, gradients, !accumulated && !device.cuda ? Sparse::all : Sparse::none);
  return {fast.as_kernels(fast.built_in_kernel()), plain};
}

void OptimizerData::apply_accumulated(Parameters parameters, const Device& device) {
  std::erase_if(parameters,
                [&](const Parameter& one) { return one.frozen().on() || !slots_of(one).back().has_value(); });
  const Graph graph;
  const double factor = static_cast<double>(options.accumulate) / static_cast<double>(accumulated_steps());
  Vars means;
  for (const Parameter& parameter : parameters) means.push_back(graph.parameter(slots_of(parameter).back()) * factor);
  if (!means.empty()) {
    StepBuilder step(*this, /*loss=*/{}, parameters, means, Sparse::none);
    const std::vector<Update> updates = step.as_kernels(rule.built_in ? step.built_in_kernel() : step.custom_rule());
    Program program =
        compile_step({graph.constant(Tensor())}, compilation_for({.device = device}), {.kernels = updates});
    program.fprop();
    program.wait();
  }
  drop_accumulated();
}

Var read_state(const Graph& graph, const Parameter& slot, const Type& type, const Parameter& owner) {
  if (slot.has_value() && slot.value().type() != type)
    fail("the optimizer's ", slot.name(), " for '", owner.name(), "' is ", slot.value().type(), ", not ", type);
  return graph.parameter(slot, type, [](const Type& own, std::uint64_t) { return Tensor(own); });
}

}  // namespace cotan::detail_
