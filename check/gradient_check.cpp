#include <cotan/check/audit.hpp>
#include <cotan/check/custom_ops.hpp>
#include <cotan/check/diagnosis.hpp>
#include <cotan/check/differences.hpp>
#include <cotan/check/gradient_check.hpp>
#include <cotan/check/reference.hpp>
#include <cotan/check/site.hpp>
#include <cotan/compiler/passes.hpp>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/scope.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <unordered_set>

namespace cotan::detail_ {
namespace {

Verdict verdict_on(const InputReport& input) {
  if (!input.wrong.empty()) return Verdict::wrong_gradient;
  if (!input.not_finite.empty()) return Verdict::not_finite;
  if (!input.imprecise.empty()) return Verdict::too_little_precision;
  return input.entries + input.directions > 0 || input.type.size() == 0 ? Verdict::passed : Verdict::nothing_checked;
}

/// One check of first derivatives. Each stage adds to the report, and returns whether the next one should run.
class Check {
 public:
  Check(Subject subject, const CheckOptions& options)
      : real_(std::move(subject)), options_(options), stream_(Stream(options.seed).fork("gradient check")) {}

  GradientReport run() {
    if (replay() && kernels_keep_their_contract() && values_agree() && differences_agree()) compare_real_gradients();
    return report_;
  }

  /// The outputs or gradients that came out wrong or not finite in the real program, if any did.
  std::optional<RealRun> failed;
  std::optional<std::string> wrong_subgradient;

 private:
  bool stop(Verdict verdict, std::string note) {
    report_.verdict = verdict;
    (verdict == Verdict::bad_kernel ? report_.culprits : report_.notes).push_back(std::move(note));
    return false;
  }

  bool replay() {
    const auto has_elements = [](const Var& var) { return var.size() > 0; };
    if (std::ranges::none_of(real_.outputs, has_elements))
      return stop(Verdict::nothing_checked, "no output has floating-point elements");
    if (std::ranges::none_of(real_.checked(), has_elements))
      return stop(Verdict::nothing_checked, "no input has floating-point elements");
    output_gradients_ = draw_output_gradients(real_.outputs, stream_);
    std::vector<std::string> narrow_nodes;
    wide_ = widened(real_, &narrow_nodes);
    for (const std::string& node : narrow_nodes)
      report_.notes.push_back(node + " has no f64 kernel, so the check used an f32 step");

    real_gradients_ = real_.differentiated(output_gradients_);
    wide_gradients_ = wide_.differentiated(output_gradients_);
    const std::vector<bool> active = real_.active_values();
    return std::ranges::any_of(real_.outputs, [&](const Var& output) { return active[output.id()]; }) ||
           stop(Verdict::nothing_checked, "no output is differentiable in any input");
  }

  bool kernels_keep_their_contract() {
    const auto audit = [&](const Subject& forward, Subject both, const CompileOptions& options) {
      both.outputs.insert(both.outputs.end(), forward.outputs.begin(), forward.outputs.end());
      const std::optional<std::string> fault = audit_kernels(unrolled(both), options);
      return !fault || stop(Verdict::bad_kernel, *fault);
    };
    return audit(real_, real_gradients_, real_options(options_)) &&
           audit(wide_, wide_gradients_, plain_options(options_.device));
  }

  /// The differences are those of the replay, so they say nothing about a program that computes another function.
  bool values_agree() {
    const RealRun run(real_, options_);
    if (!std::ranges::all_of(run.outputs, all_finite)) {
      failed = run;
      return stop(Verdict::not_finite, "the forward value is not finite at these inputs");
    }
    const std::optional<Divergence> divergence = find_divergence(run, options_);
    return !divergence || stop(Verdict::bad_kernel, divergence->text);
  }

  /// Whether the gradients of the f64 replay match its differences.
  bool differences_agree() {
    const Subject function = options_.hold ? with_held_values(wide_, options_.device, report_.held) : wide_;
    DifferencesReport found = compare_with_differences(function, wide_gradients_, output_gradients_, stream_, options_);
    for (const Var& source : real_.checked()) {
      InputReport& input = report_.inputs.emplace_back(std::move(found.inputs[report_.inputs.size()]));
      input.type = source.type();
      conclude(input);
    }
    wrong_subgradient = found.wrong_subgradient;
    return static_cast<bool>(report_);
  }

  /// The real program must give the confirmed gradients: all together, and each alone, for which a bprop that looks at
  /// `wants` takes other branches.
  void compare_real_gradients() {
    Reference reference(real_, {wide_gradients_}, options_);
    const auto compare = [&](std::size_t k, const Tensor& found, const std::string& context) {
      InputReport& input = report_.inputs[k];
      const Reference::Comparison comparison = reference.compare(k, found);
      for (const GradientEntry& entry : comparison.mismatches) {
        (std::isfinite(entry.bprop) ? input.wrong : input.not_finite).push_back(entry);
        if (entry.error > input.worst.error) input.worst = entry;
      }
      if (const std::string diagnosis = diagnose(input, found); !diagnosis.empty())
        input.diagnosis = context + diagnosis;
      conclude(input);
      return comparison.rounding;
    };
    const DType dtype = least_precise(real_);
    const RealRun together(real_gradients_, options_);
    for (std::size_t k = 0; k < together.outputs.size(); ++k) {
      const double rounding =
          compare(k, together.outputs[k], message("right in the f64 replay, but in the real ", dtype, " program "));
      if (rounding == 0) continue;
      report_.notes.push_back(
          message("rounding to ", dtype, " moves the gradient of ", report_.inputs[k].name, " by up to ", rounding));
    }
    const Vars wrt = real_.checked();
    if (!report_) failed = together;
    if (!report_ || wrt.size() == 1) return;
    for (std::size_t k = 0; k < wrt.size(); ++k) {
      const RealRun alone(real_.differentiated(output_gradients_, {wrt[k]}), options_);
      compare(k, alone.outputs[0], "right beside the other gradients, but when it alone is wanted, ");
      if (!report_ && !failed) failed = alone;
    }
  }

  void conclude(InputReport& input) {
    input.verdict = verdict_on(input);
    report_.verdict = std::max(report_.verdict, input.verdict);
  }

  Subject real_, wide_, real_gradients_, wide_gradients_;
  const CheckOptions& options_;
  Stream stream_;
  std::vector<Tensor> output_gradients_;
  GradientReport report_;
};

/// Describes what is wrong with one node, checked alone at the inputs that it had in the whole graph.
std::optional<std::string> fault_of(const Site& site, const CheckOptions& options) {
  for (std::size_t i = 0; i < site.values.size(); ++i) {
    if (site.active[i] && !all_finite(site.values[i])) return std::nullopt;  // the fault is in an earlier node
  }
  const GradientReport report = Check(site.alone(), options).run();
  if (report.verdict < Verdict::not_finite) return std::nullopt;
  if (!report.culprits.empty()) return report.culprits[0].substr(report.culprits[0].rfind("): ") + 3);
  for (const InputReport& input : report.inputs) {
    if (!input.diagnosis.empty()) return message("for ", input.name, ", ", input.diagnosis);
  }
  return report.inputs.empty() ? "its output is not finite" : "it has no finite derivative here";
}

void find_culprits(const Subject& subject, const CheckOptions& options, GradientReport& report) {
  constexpr std::size_t most_culprits = 3;
  const Graph& graph = subject.graph();
  std::vector<std::string> stops_in_gradients;
  std::unordered_set<const Op*> seen;
  for (const Site& site : sites_of(subject, options.device, [](const Node&) { return true; })) {
    const Node& node = *site.node;
    if (report.culprits.size() == most_culprits) break;
    if (std::ranges::count(site.active, true) == 0) continue;
    // The steps of a loop share their ops.
    if (!seen.insert(node.op.get()).second && !report.culprits.empty()) continue;
    if (op_cast<StopGradient>(node.op) == nullptr) {
      if (const auto fault = fault_of(site, options)) report.culprits.push_back(graph.describe(node) + ": " + *fault);
    } else if (node.origin.differentiated) {
      stops_in_gradients.push_back(graph.describe(node) + ": hides its input from the derivative of this gradient");
    } else if (!options.hold) {
      report.culprits.push_back(graph.describe(node) + ": passes no gradient, and its value was not held");
    }
  }
  stops_in_gradients.resize(std::min(stops_in_gradients.size(), most_culprits));
  if (report.culprits.empty()) report.culprits = stops_in_gradients;
}

/// Notes the least tolerance with which a failed check would pass.
void suggest_tolerance(const Subject& subject, const CheckOptions& options, GradientReport& report) {
  std::optional<double> least;
  for (const double tolerance : {1e-3, 1e-4, 1e-5, 1e-6}) {
    if (tolerance <= options.tolerance) break;
    CheckOptions lenient = options;
    lenient.tolerance = tolerance;
    GradientReport other = Check(subject, lenient).run();
    if (other) check_custom_ops(subject, lenient, other);
    if (other.verdict > Verdict::too_little_precision) break;
    if (other) least = tolerance;
  }
  if (!least) return;
  report.notes.push_back(
      message("if an op is only approximate, as a solver is, say so: the check passes with .tolerance = ", *least,
              ". If all are exact, the fault is real"));
}

GradientReport check_and_blame(const Subject& subject, const CheckOptions& options) {
  Check check(subject, options);
  GradientReport report = check.run();
  const bool wrong = report.verdict == Verdict::wrong_gradient;
  const bool not_finite = report.verdict == Verdict::not_finite;
  const std::optional<Divergence> divergence = check.failed ? find_divergence(*check.failed, options) : std::nullopt;
  if (divergence && (wrong || divergence->has_cause)) {
    report.culprits.push_back(divergence->text);
  } else if (wrong || not_finite) {
    find_culprits(unrolled(subject), options, report);
  }
  if (!report.inputs.empty() && !not_finite) check_custom_ops(subject, options, report);

  if (report.culprits.empty() && (wrong || not_finite || check.wrong_subgradient)) {
    if (check.wrong_subgradient) report.notes.push_back(*check.wrong_subgradient);
    report.notes.emplace_back(
        "each node is right on its own: suspect kinks that cancel, as in relu(x) - relu(-x), whose gradient at 0 is 0");
  }
  if (report.verdict == Verdict::too_little_precision) {
    report.notes.emplace_back(
        "look for a huge term, a saturated or rapidly varying function, or a kernel that rounds to float");
  }
  if (report.verdict >= Verdict::too_little_precision && report.verdict != Verdict::not_finite)
    suggest_tolerance(subject, options, report);
  return report;
}

/// What `jvp` differentiates: the gradient as a function of the output gradients alone, where those are 0.
Subject linear_function(const Subject& subject) {
  Subject linear = gradient_function(subject, Stream(0));
  for (Subject::Source& source : linear.sources) source.checked = false;
  for (std::size_t i = 0; i < subject.outputs.size(); ++i) {
    Subject::Source& seed = linear.sources[subject.sources.size() + i];
    seed = {message("output ", i), seed.var, Tensor(seed.value.type()), true};
  }
  return linear;
}

/// Adds a check of a further derivative to a report that has passed. `mark` says in each new row what it is about.
void extend(GradientReport& report, const Subject& further, const CheckOptions& options, void (*mark)(InputReport&)) {
  GradientReport longer = check_and_blame(further, options);
  std::ranges::for_each(longer.inputs, mark);
  longer.inputs.insert(longer.inputs.begin(), report.inputs.begin(), report.inputs.end());
  longer.held = report.held;
  longer.notes.insert(longer.notes.begin(), report.notes.begin(), report.notes.end());
  report = std::move(longer);
}

}  // namespace

GradientReport check_function(const Function& function, const std::vector<Tensor>& inputs, const CheckOptions& options,
                              Line line) {
  validate(options.device);
  validate(options.rewrites);
  require(0 <= options.tolerance && options.tolerance <= 1e-3, "the tolerance must be from 0 to 0.001, not ",
          options.tolerance);
  const Graph graph(options.phase, {.seed = options.seed});
  const Graph::Transaction never_committed(graph);
  Subject subject = traced(function, inputs, graph, line);
  subject.outputs = floating(subject.outputs);
  for (const Var& output : subject.outputs)
    graph.require(output.graph() == graph, "the function returned a Var of another graph");
  if (subject.outputs.empty()) return {.verdict = Verdict::nothing_checked, .notes = {"no output is floating-point"}};

  std::vector<std::string> held_state;
  for_each_live(subject.outputs, [&](const Node& node) {
    const Var var = graph.var(node.first_output);
    const bool is_argument = std::ranges::any_of(subject.sources, [&](const auto& one) { return one.var.is(var); });
    if (op_cast<Input>(node.op) != nullptr && !is_argument)
      fail(graph.describe(node), " has no value: pass it to check_gradients");
    const auto* read = op_cast<Read>(node.op);
    if (read == nullptr) return;
    const Parameter& parameter = read->parameter;
    const bool checked = parameter.trainable() && is_floating(var.dtype());
    subject.sources.push_back({parameter.name().empty() ? message(node.origin, "parameter") : parameter.name(), var,
                               parameter.value(), checked});
    if (!checked) held_state.push_back(message(Origin{node.origin.line}, "state '", parameter.name(), "'"));
  });

  GradientReport report = check_and_blame(subject, options);
  if (report && options.forward_mode)
    extend(report, linear_function(subject), options, [](InputReport& row) { row.forward_mode = true; });
  if (report && options.second_order)
    extend(report, gradient_function(subject, Stream(options.seed)), options, [](InputReport& row) { row.order = 2; });
  std::unordered_set<std::string> said;
  std::erase_if(report.notes, [&](const std::string& note) { return !said.insert(note).second; });
  report.held.insert(report.held.end(), held_state.begin(), held_state.end());
  return report;
}

}  // namespace cotan::detail_
