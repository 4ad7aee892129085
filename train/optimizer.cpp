#include <cotan/compiler/computation.hpp>
#include <cotan/engine/detail/access.hpp>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/scope.hpp>
#include <cotan/engine/detail/system.hpp>
#include <cotan/ops/logic.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/nodes/indexing.hpp>
#include <cotan/ops/nodes/shard.hpp>
#include <cotan/ops/norm/passes.hpp>
#include <cotan/ops/reduce.hpp>
#include <cotan/run/targets.hpp>
#include <cotan/train/detail/assign.hpp>
#include <cotan/train/detail/rule.hpp>
#include <cotan/train/detail/step_draft.hpp>
#include <iomanip>
#include <unordered_map>

namespace cotan {
namespace {

using detail::FinitenessCheck;
using detail::StepDraft;
using detail::Update;

double checked(const char* name, double value) {
  require(0 <= value && value <= std::numeric_limits<double>::max(), "the optimizer's ", name,
          " must be finite and not negative, not ", value);
  return value;
}

Parameter setting(const char* name, double value) {
  return Parameter(full({}, checked(name, value), DType::f64), Role::setting).named(name);
}

void change(const std::optional<Parameter>& setting, double value) {
  if (!setting) fail("this optimizer was made without that limit");
  checked(setting->name().c_str(), value);
  detail::set_number(*setting, value);
}

bool matches(const ParameterGroup& group, const Parameter& parameter) {
  return detail::system::matches_pattern(group.pattern, parameter.name());
}

double largest_of(DType dtype) {
  return on_float(dtype, []<class T>(T) -> double { return std::numeric_limits<T>::max(); });
}

/// In f64, in which no square of an f32 overflows.
Var length_of(const Vars& gradients) {
  Var total = gradients[0].graph().constant(0, DType::f64);
  for (const Var& gradient : gradients) {
    const Var flat = reshape(gradient, {gradient.size()});
    total = total + detail::sums(flat, flat, flat.graph().constant(zeros({1}, DType::f64))).gx;
  }
  return reshape(sqrt(total), {});
}

}  // namespace

class Optimizer::Data {
 public:
  Data(double first_rate, Rule rule, StepOptions options)
      : rate(setting("rate", first_rate)), rule_(std::move(rule)), options_(std::move(options)) {
    checked("weight decay", rule_.weight_decay);
    require(options_.accumulate > 0, "gradients accumulate over at least one step, not ", options_.accumulate);
    for (const ParameterGroup& group : options_.groups) {
      checked("rate factor", group.rate_factor);
      checked("weight decay", group.weight_decay.value_or(0));
    }
    if (options_.clip_value) clip_value = setting("clip_value", *options_.clip_value);
    if (options_.clip_norm) clip_norm = setting("clip_norm", *options_.clip_norm);
    if (options_.accumulate > 1) {
      accumulated_ = Parameter(zeros({}, DType::i64), Role::state).named("accumulated");
      rule_.state.emplace_back("gradient_sum");
    }
  }

  void check_parameters(const Graph& graph, const Parameters& parameters) const {
    graph.require(accumulating_.empty() || std::ranges::is_permutation(parameters, accumulating_),
                  "an optimizer that accumulates counts the steps of one set of parameters: use another for these");
    for (const ParameterGroup& group : options_.groups) {
      graph.require(std::ranges::any_of(parameters, [&](const Parameter& one) { return matches(group, one); }),
                    "the group '", group.pattern, "' matches no parameter. The first is named '", parameters[0].name(),
                    "'");
    }
  }

  void attach(const Parameters& parameters) {
    if (accumulated_) accumulating_ = parameters;
  }

  /// The updates that move `trained` along `gradients`, once those and the loss have been checked.
  detail::StepUpdates updates_for(const Var& loss, const Parameters& trained, const Vars& gradients,
                                  const Device& device) {
    StepDraft dense = draft_step(loss, trained, gradients, /*may_be_sparse=*/false);
    if (!rule_.prepare) {  // a user's rule, which is called only once
      const Update update = update_by_function(trained, dense);
      return {dense.as_kernels(update), dense.as_plain(dense.check.guards(), update)};
    }
    // With its check first among the nodes too, an exporter can store a built-in rule's results as it computes them.
    const Update guards = dense.check.guards();
    const std::vector<Update> plain = dense.as_plain(guards, update_by_function(trained, dense));
    const StepDraft for_kernel = draft_step(loss, trained, gradients, /*may_be_sparse=*/!accumulated_ && !device.cuda);
    return {for_kernel.as_kernels(update_by_kernel(trained, for_kernel)), plain};
  }

  const Rule& rule() const { return rule_; }

  std::string description() const {
    std::string text =
        message(rule_.description, std::setprecision(12), ", weight decay ", rule_.weight_decay, ", accumulate ",
                options_.accumulate, clip_value ? ", clip_value" : "", clip_norm ? ", clip_norm" : "");
    for (const ParameterGroup& group : options_.groups) {
      text += message(std::setprecision(12), ", group '", group.pattern, "' with rate factor ", group.rate_factor,
                      " and weight decay ", group.weight_decay.value_or(rule_.weight_decay));
    }
    return text;
  }

  Index accumulated() const { return accumulated_ ? static_cast<Index>(accumulated_->value().item()) : 0; }

  void apply_accumulated(Parameters parameters, const Device& device) {
    std::erase_if(parameters,
                  [&](const Parameter& one) { return one.frozen().on() || !slots_of(one).back().has_value(); });
    if (parameters.empty()) return;
    const Graph graph;
    const double factor = static_cast<double>(options_.accumulate) / static_cast<double>(accumulated());
    StepDraft draft;
    for (const Parameter& parameter : parameters) {
      add_gradient(draft, parameter, graph.parameter(slots_of(parameter).back()) * factor, /*may_be_sparse=*/false);
      draft.slots.back().pop_back();
    }
    clip(draft.gradients, draft.check);
    const Update update = rule_.prepare ? update_by_kernel(parameters, draft) : update_by_function(parameters, draft);
    Program step = detail::compile_step({graph.constant(Tensor())}, detail::compilation_for({.device = device}),
                                        {.kernels = draft.as_kernels(update)});
    step.fprop();
    step.wait();
  }

  void drop_accumulated() const {
    if (accumulated() == 0) return;
    accumulated_->set(zeros({}, DType::i64));
    for (const auto& [identity, slots] : slots_) {
      if (slots.back().has_value()) slots.back().set(Tensor(slots.back().value().type()));
    }
  }

  Parameters state(const Parameters& parameters) {
    Parameters all{rate};
    for (const auto& optional : {clip_value, clip_norm, accumulated_}) {
      if (optional) all.push_back(*optional);
    }
    for (const Parameter& parameter : parameters) {
      const Parameters& own = slots_of(parameter);
      for (std::size_t i = 1; i < own.size(); ++i)
        all.push_back(own[i].named(join_path(parameter.name(), own[i].name())));
    }
    return all;
  }

  Parameter rate;
  Parameter rate_factor = setting("rate factor", 1);
  std::optional<Parameter> clip_value, clip_norm;

 private:
  void add_gradient(StepDraft& draft, const Parameter& parameter, const Var& gradient, bool may_be_sparse) {
    const Graph& graph = gradient.graph();
    draft.slots.push_back(with_state(graph, parameter));
    const auto sparse = may_be_sparse ? detail::sum_rows(gradient) : std::nullopt;
    draft.gradients.push_back(sparse ? sparse->values : gradient);
    draft.rows.push_back(sparse ? sparse->rows : Var());
    draft.check.add(draft.gradients.back(), "the gradient of '" + parameter.name() + "'", headroom(graph, parameter));
  }

  StepDraft draft_step(const Var& loss, const Parameters& trained, const Vars& gradients, bool may_be_sparse) {
    const Graph& graph = loss.graph();
    StepDraft draft;
    draft.check.add(loss, "the loss");
    for (std::size_t i = 0; i < trained.size(); ++i) add_gradient(draft, trained[i], gradients[i], may_be_sparse);
    if (accumulated_) accumulate(graph, draft);
    clip(draft.gradients, draft.check);
    return draft;
  }

  /// Each parameter's last slot is its sum of gradients, which the rule must not see.
  void accumulate(const Graph& graph, StepDraft& draft) const {
    const auto steps = static_cast<double>(options_.accumulate);
    const Var count = graph.parameter(*accumulated_) + 1;
    draft.due = count >= steps;
    draft.accumulation.push_back(detail::assignment(*accumulated_, where(draft.due, 0, count)));
    for (std::size_t i = 0; i < draft.slots.size(); ++i) {
      const Parameter total = draft.slots[i].back();
      draft.slots[i].pop_back();
      draft.gradients[i] = graph.parameter(total) + draft.gradients[i] / steps;
      draft.accumulation.push_back(detail::assignment(total, where(draft.due, 0, draft.gradients[i])));
    }
  }

  Update update_by_kernel(const Parameters& trained, const StepDraft& draft) const {
    Update update{"update", {}, {}};
    const auto input = [&](const Var& var) {
      update.inputs.push_back(var);
      return static_cast<int>(update.inputs.size()) - 1;
    };
    std::vector<functors::UpdateOperands> operands;
    for (std::size_t i = 0; i < trained.size(); ++i) {
      const Parameters& slots = draft.slots[i];
      const auto first = static_cast<int>(update.targets.size());
      const auto state = static_cast<int>(slots.size()) - 1;
      const bool counts = state > 0 && slots.back().name() == "step";
      operands.push_back({.rate = input(rate_of(draft.gradients[i].graph(), trained[i])),
                          .gradient = input(draft.gradients[i]),
                          .rows = draft.rows[i].has_value() ? std::optional(input(draft.rows[i])) : std::nullopt,
                          .weights = first,
                          .state_tensors = counts ? state - 1 : state,
                          .step_count = counts ? std::optional(first + state) : std::nullopt,
                          .decay = decay_of(trained[i])});
      update.targets.insert(update.targets.end(), slots.begin(), slots.end());
    }
    update.prepare = [this, operands](Preparation& node) { return rule_.prepare(node, operands); };
    return update;
  }

  /// Nothing is known of a user's rule's arithmetic, so all that it gives is checked before any of it is stored.
  Update update_by_function(const Parameters& trained, StepDraft& draft) const {
    const Graph& graph = draft.gradients[0].graph();
    Parameters targets;
    Vars values;
    for (std::size_t i = 0; i < trained.size(); ++i) {
      ParameterStep step(draft.slots[i], draft.gradients[i], rate_of(graph, trained[i]), decay_of(trained[i]));
      step.parameter = trained[i];
      rule_.function(step);
      step.values_[0] = step.weights;
      for (const auto& [number, value] : step.values_) {
        const Type& type = targets.emplace_back(draft.slots[i][number]).value().type();
        const std::string what =
            message("the new ", number == 0 ? "value" : targets.back().name(), " of '", trained[i].name(), "'");
        graph.require(value.type() == type, what, " must be ", type, ", but the optimizer's rule gave ", value.type());
        if (is_floating(type.dtype)) draft.check.add(value, what);
        values.push_back(value);
      }
    }
    return detail::assignments(targets, values);
  }

  double decay_of(const Parameter& parameter) const {
    return parameter.role() == Role::undecayed_weight ? 0
                                                      : group_of(parameter).weight_decay.value_or(rule_.weight_decay);
  }

  ParameterGroup group_of(const Parameter& parameter) const {
    const auto found =
        std::ranges::find_if(options_.groups, [&](const ParameterGroup& group) { return matches(group, parameter); });
    return found != options_.groups.end() ? *found : ParameterGroup();
  }

  Var rate_of(const Graph& graph, const Parameter& parameter) const {
    return graph.parameter(rate) * graph.parameter(rate_factor) * group_of(parameter).rate_factor;
  }

  /// A gradient that is still finite after being multiplied by this cannot overflow in the rule.
  Var headroom(const Graph& graph, const Parameter& parameter) const {
    const double largest = largest_of(parameter.value().dtype());
    Var factor = rule_.squares ? graph.constant(2 * std::sqrt(largest), DType::f64)
                               : maximum(rate_of(graph, parameter), 1) / (1 - rule_.momentum);
    for (const auto& limit : {clip_value, clip_norm}) {
      if (limit) factor = where(graph.parameter(*limit) * factor < largest, 1, factor);
    }
    return factor;
  }

  /// The parameter, and then its state.
  const Parameters& slots_of(const Parameter& parameter) {
    Parameters& slots = slots_[parameter.identity()];
    if (!slots.empty()) return slots;
    slots.push_back(parameter);
    for (const std::string& name : rule_.state) slots.push_back(Parameter(Role::state).named(name));
    return slots;
  }

  /// The same, with values for all but a user's rule's.
  const Parameters& with_state(const Graph& graph, const Parameter& parameter) {
    const Parameters& slots = slots_of(parameter);
    for (const Parameter& slot : std::span(slots).subspan(1)) {
      if (!rule_.prepare && slot.name() != "gradient_sum") continue;
      detail::read_state(graph, slot, slot.name() == "step" ? Type{DType::i64} : parameter.value().type(), parameter);
    }
    return slots;
  }

  void clip(Vars& gradients, FinitenessCheck& check) const {
    const Graph graph = gradients[0].graph();
    if (clip_value) {
      for (Var& gradient : gradients) {
        const Var limit = cast(graph.parameter(*clip_value), gradient.dtype());
        gradient = cotan::clip(gradient, -limit, limit);
      }
    }
    if (clip_norm) {
      const Var limit = graph.parameter(*clip_norm);
      const Var factor = minimum(limit / (length_of(gradients) + 1e-6), 1);
      // A length that overflows, or a factor that underflows, would make a step of zero.
      const bool any_f32 = std::ranges::count(gradients, DType::f32, &Var::dtype) > 0;
      const Var usable = equal(limit, 0) | (factor >= 4 / largest_of(any_f32 ? DType::f32 : DType::f64));
      check.add(where(usable, factor, largest_of(DType::f64)), "the gradient's length", 2);
      for (Var& gradient : gradients) gradient = gradient * cast(factor, gradient.dtype());
    }
  }

  Rule rule_;
  StepOptions options_;
  std::optional<Parameter> accumulated_;  // steps since the weights last moved
  Parameters accumulating_;
  std::unordered_map<const void*, Parameters> slots_;
};

Optimizer::Optimizer(double rate, Rule rule, const StepOptions& options)
    : data_(std::make_shared<Data>(rate, std::move(rule), options)) {}

double Optimizer::rate() const { return data_->rate.value().item(); }
void Optimizer::set_rate(double rate) const { change(data_->rate, rate); }
void Optimizer::set_rate_factor(double factor) const { change(data_->rate_factor, factor); }
void Optimizer::set_clip_value(double limit) const { change(data_->clip_value, limit); }
void Optimizer::set_clip_norm(double limit) const { change(data_->clip_norm, limit); }
const Optimizer::Rule& Optimizer::rule() const { return data_->rule(); }
std::string Optimizer::description() const { return data_->description(); }
Index Optimizer::accumulated() const { return data_->accumulated(); }
void Optimizer::drop_accumulated() const { data_->drop_accumulated(); }

void Optimizer::apply_accumulated(const Parameters& parameters, const Device& device) const {
  data_->apply_accumulated(parameters, device);
  drop_accumulated();
}

Parameters Optimizer::state(const Parameters& parameters) const { return data_->state(parameters); }

Program Optimizer::minimize(const Operands& outputs, const Parameters& parameters,
                            const CompileOptions& options) const {
  return compile_step(outputs, parameters, detail::compilation_for(options));
}

Program Optimizer::compile_step(const Vars& outputs, const Parameters& parameters,
                                const detail::Compilation& options) const {
  const Graph& graph = outputs[0].graph();
  const Var& loss = outputs[0];
  graph.require(loss.size() == 1 && is_floating(loss.dtype()), "the loss must be a single float, not ", loss.type());
  graph.require(options.wrt.empty(), "minimize differentiates with respect to its parameters, and takes no wrt");

  const Parameters trained = detail::trained_among(graph, parameters);
  data_->check_parameters(graph, parameters);
  Vars gradients = cotan::gradients(loss, trained, {.unreached = options.unreached});
  if (const std::optional<Shard>& shard = graph.options().shard) gradients = detail::sum_in_buckets(*shard, gradients);

  Graph::Transaction transaction(graph);
  Program program =
      detail::compile_step(outputs, options, data_->updates_for(loss, trained, gradients, options.device));
  transaction.commit();
  data_->attach(parameters);
  return program;
}

}  // namespace cotan
