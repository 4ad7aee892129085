#include <cotan/engine/detail/access.hpp>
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
#include <cotan/train/detail/optimizer.hpp>
#include <iomanip>
#include <unordered_set>

namespace cotan {
namespace {

using detail_::OptimizerData;
using detail_::OptimizerRule;

double checked(const char* name, double value) {
  require(0 <= value && value <= std::numeric_limits<double>::max(), "the optimizer's ", name,
          " must be finite and not negative, not ", value);
  return value;
}

double checked_share(const char* name, double value) {
  require(0 <= value && value < 1, "the optimizer's ", name, " must be in [0, 1), not ", value);
  return value;
}

/// A denormal one would be flushed to zero.
double usable_epsilon(double epsilon) {
  require(static_cast<float>(epsilon) > 0,
          "the optimizer's epsilon must be positive, or a zero gradient would give 0/0");
  return std::max<double>(epsilon, std::numeric_limits<float>::min());
}

Parameter setting(const char* name, double value) {
  return Parameter(full({}, checked(name, value), DType::f64), Role::setting).named(name);
}

void change(const std::optional<Parameter>& setting, double value) {
  if (!setting) fail("this optimizer was made without that limit");
  detail_::set_number(*setting, checked(setting->name().c_str(), value));
}

bool matches(const ParameterGroup& group, const Parameter& parameter) {
  return detail_::system::matches_pattern(group.pattern, parameter.name());
}

template <class... Parts>
std::string described(const Parts&... parts) {
  return message(std::setprecision(12), parts...);
}

std::vector<std::string> with_momentum(std::vector<std::string> state, double momentum) {
  if (momentum > 0) state.emplace_back("momentum_buffer");
  return state;
}

OptimizerRule sgd_rule(const SgdOptions& options) {
  const functors::SgdRule rule{checked_share("momentum", options.momentum), options.nesterov};
  require(!options.nesterov || options.momentum > 0, "Nesterov's method needs a momentum");
  return {described("Sgd, momentum ", options.momentum, options.nesterov ? ", nesterov" : ""),
          with_momentum({}, options.momentum), options.weight_decay, rule};
}

OptimizerRule rms_prop_rule(const RmsPropOptions& options) {
  const functors::RmsPropRule rule{checked_share("alpha", options.alpha), checked_share("momentum", options.momentum),
                                   usable_epsilon(options.epsilon)};
  return {described("RmsProp, alpha ", options.alpha, ", epsilon ", options.epsilon, ", momentum ", options.momentum),
          with_momentum({"square_avg"}, options.momentum), options.weight_decay, rule};
}

OptimizerRule adam_rule(const AdamOptions& options, bool decoupled) {
  const functors::AdamRule rule{checked_share("beta1", options.beta1), checked_share("beta2", options.beta2),
                                usable_epsilon(options.epsilon), decoupled};
  const std::string description = described(decoupled ? "AdamW" : "Adam", ", beta1 ", options.beta1, ", beta2 ",
                                            options.beta2, ", epsilon ", options.epsilon);
  return {description, {"exp_avg", "exp_avg_sq", "step"}, options.weight_decay.value_or(decoupled ? 0.01 : 0), rule};
}

}  // namespace

OptimizerData::OptimizerData(double first_rate, OptimizerRule given_rule, StepOptions given_options)
    : rule(std::move(given_rule)),
      options(std::move(given_options)),
      rate(setting("rate", first_rate)),
      rate_factor(setting("rate factor", 1)) {
  checked("weight decay", rule.weight_decay);
  require(options.accumulate > 0, "gradients accumulate over at least one step, not ", options.accumulate);
  for (const ParameterGroup& group : options.groups) {
    checked("rate factor", group.rate_factor);
    checked("weight decay", group.weight_decay.value_or(0));
  }
  if (options.clip_value) clip_value = setting("clip_value", *options.clip_value);
  if (options.clip_norm) clip_norm = setting("clip_norm", *options.clip_norm);
  if (options.accumulate > 1) {
    accumulated = Parameter(zeros({}, DType::i64), Role::state).named("accumulated");
    rule.state.emplace_back("gradient_sum");
  }
}

std::string OptimizerData::description() const {
  std::string text = described(rule.description, ", weight decay ", rule.weight_decay, ", accumulate ",
                               options.accumulate, clip_value ? ", clip_value" : "", clip_norm ? ", clip_norm" : "");
  for (const ParameterGroup& group : options.groups) {
    text += described(", group '", group.pattern, "' with rate factor ", group.rate_factor, " and weight decay ",
                      group.weight_decay.value_or(rule.weight_decay));
  }
  return text;
}

ParameterGroup OptimizerData::group_of(const Parameter& parameter) const {
  const auto found =
      std::ranges::find_if(options.groups, [&](const ParameterGroup& group) { return matches(group, parameter); });
  return found != options.groups.end() ? *found : ParameterGroup();
}

const Parameters& OptimizerData::slots_of(const Parameter& parameter) {
  Parameters& own = slots[parameter.identity()];
  if (!own.empty()) return own;
  own.push_back(parameter);
  for (const std::string& name : rule.state) own.push_back(Parameter(Role::state).named(name));
  return own;
}

void OptimizerData::set_rate_factor(double factor) const { change(rate_factor, factor); }

void OptimizerData::drop_accumulated() const {
  if (accumulated_steps() == 0) return;
  accumulated->set(zeros({}, DType::i64));
  for (const auto& [identity, own] : slots) {
    if (own.back().has_value()) own.back().set(Tensor(own.back().value().type()));
  }
}

Parameters detail_::trained_among(const Var& loss, const Parameters& parameters) {
  const Graph& graph = loss.graph();
  graph.require(loss.size() == 1 && is_floating(loss.dtype()), "the loss must be a single float, not ", loss.type());
  Parameters trained;
  std::unordered_set<const void*> seen;
  for (const Parameter& parameter : parameters) {
    if (graph.read(parameter.frozen()) || !seen.insert(parameter.identity()).second) continue;
    const DType dtype = parameter.value().dtype();
    graph.require(dtype == DType::f32 || dtype == DType::f64, "parameter '", parameter.name(), "' is ", dtype,
                  ", but optimizers need f32 or f64");
    trained.push_back(parameter);
  }
  graph.require(!trained.empty(), "there is nothing to train: ",
                parameters.empty() ? "no parameter was given" : "all parameters are frozen");
  return trained;
}

Optimizer::Optimizer(double rate, OptimizerRule rule, const StepOptions& options)
    : data_(std::make_shared<OptimizerData>(rate, std::move(rule), options)) {}

OptimizerData& detail_::data_of(const Optimizer& optimizer) { return *optimizer.data_; }

double Optimizer::rate() const { return data_->rate.value().item(); }
void Optimizer::set_rate(double rate) const { change(data_->rate, rate); }
void Optimizer::set_clip_value(double limit) const { change(data_->clip_value, limit); }
void Optimizer::set_clip_norm(double limit) const { change(data_->clip_norm, limit); }

Parameters Optimizer::state(const Parameters& parameters) const {
  Parameters all{data_->rate};
  for (const auto& optional : {data_->clip_value, data_->clip_norm, data_->accumulated}) {
    if (optional) all.push_back(*optional);
  }
  for (const Parameter& parameter : parameters) {
    for (const Parameter& slot : std::span(data_->slots_of(parameter)).subspan(1))
      all.push_back(slot.named(join_path(parameter.name(), slot.name())));
  }
  return all;
}

Program Optimizer::minimize(const Operands& outputs, const Parameters& parameters,
                            const CompileOptions& options) const {
  return detail_::minimize(*this, outputs, parameters, detail_::compilation_for(options));
}

Program detail_::minimize(const Optimizer& optimizer, const Vars& outputs, const Parameters& parameters,
                          const Compilation& options) {
  OptimizerData& data = data_of(optimizer);
  const Graph& graph = outputs[0].graph();
  const Var& loss = outputs[0];
  graph.require(options.wrt.empty(), "minimize differentiates with respect to its parameters, and takes no wrt");
  const Parameters trained = trained_among(loss, parameters);
  graph.require(data.accumulating.empty() || std::ranges::is_permutation(parameters, data.accumulating),
                "an optimizer that accumulates counts the steps of one set of parameters: use another for these");
  for (const ParameterGroup& group : data.options.groups) {
    graph.require(std::ranges::any_of(parameters, [&](const Parameter& one) { return matches(group, one); }),
                  "the group '", group.pattern, "' matches no parameter. The first is named '", parameters[0].name(),
                  "'");
  }
  Vars gradients = cotan::gradients(loss, trained, {.unreached = options.unreached});
  if (const std::optional<Shard>& shard = graph.options().shard) gradients = sum_in_buckets(*shard, gradients);

  Graph::Transaction transaction(graph);
  Program program = compile_step(outputs, options, data.updates_for(loss, trained, gradients, options.device));
  transaction.commit();
  if (data.accumulated) data.accumulating = parameters;
  return program;
}

Sgd::Sgd(const SgdOptions& options, const StepOptions& step) : Optimizer(options.rate, sgd_rule(options), step) {}

RmsProp::RmsProp(const RmsPropOptions& options, const StepOptions& step)
    : Optimizer(options.rate, rms_prop_rule(options), step) {}

Adam::Adam(const AdamOptions& options, const StepOptions& step)
    : Optimizer(options.rate, adam_rule(options, /*decoupled=*/false), step) {}

AdamW::AdamW(const AdamOptions& options, const StepOptions& step)
    : Optimizer(options.rate, adam_rule(options, /*decoupled=*/true), step) {}

}  // namespace cotan
