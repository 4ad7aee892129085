#include <cotan/engine/check/agreement.hpp>
#include <cotan/engine/check/differences.hpp>
#include <cotan/engine/compile/rewriter.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/engine/primitives.hpp>
#include <map>

namespace cotan::detail {
namespace {

double tolerance_of(DType dtype) {
  constexpr std::array tolerances{1e-4, 1e-9, 4e-3, 3e-2};  // in the order of DType
  return tolerances.at(static_cast<std::size_t>(dtype));
}

/// The rewrite rule without which `agrees`, if there is one.
std::optional<std::string> guilty_rule(const Subject& real, const RewriteOptions& given,
                                       const std::function<bool(const RewriteOptions&)>& agrees) {
  for (const Rewrite& rule : given.rules) {
    RewriteOptions without = given;
    std::erase_if(without.rules, [&](const Rewrite& other) { return other.replace == rule.replace; });
    if (agrees(without)) return rule.name;
  }
  std::vector<std::string> names{"merge"};
  for (const BuiltInRule& built_in : built_in_rules()) names.emplace_back(built_in.rule.name);
  for_each_live(real.outputs, [&](const Node& node) {
    for (const Rewrite& rule : node.op->rewrites()) {
      if (std::ranges::count(names, rule.name) == 0) names.emplace_back(rule.name);
    }
  });
  for (const std::string& name : names) {
    RewriteOptions without = given;
    without.skip.push_back(name);
    if (agrees(without)) return name;
  }
  return std::nullopt;
}

std::string cause_of(const std::optional<std::string>& rule) {
  if (!rule) return "Its kernels compute different functions";
  if (rule == "merge") return "Its operator== calls it equal to a node that computes something else";
  if (rule == "layout") return "Its member permuted computes something else";
  return "The rule '" + *rule + "' changes the result";
}

}  // namespace

Agreement::Agreement(const Subject& real, Subject wide, const CheckOptions& options)
    : wide_(std::move(wide)),
      device_(options.device),
      precision_(precision_of(real, options.tolerance)),
      tolerance_(std::max(tolerance_of(least_precise(real)), options.tolerance)),
      expected_(evaluate_all(wide_.outputs, wide_.feed(), plain_options(device_))) {}

Agreement::Comparison Agreement::compare(std::size_t output, const Tensor& found) {
  const std::vector<double> real = found.to_vector();
  const View<const double> expected = std::as_const(expected_[output]).view<double>();
  const double typical = typical_size(expected);
  Comparison result;
  for (Index i = 0; i < std::ssize(real); ++i) {
    const double difference = std::abs(real[i] - expected[i]);
    if (real[i] == expected[i] || (std::isnan(real[i]) && std::isnan(expected[i]))) continue;
    if (std::isfinite(difference) && difference <= tolerance_ * std::max(std::abs(expected[i]), typical)) continue;
    if (noise_.empty()) noise_ = rounding_noise(wide_, precision_, /*runs=*/12, device_);
    if (!(difference <= 4 * noise_[output][i])) {
      result.mismatches.push_back(compared(expected.shape, i, real[i], expected[i], typical));
    } else if (difference > tolerance_) {
      result.rounding = std::max(result.rounding, difference);
    }
  }
  return result;
}

std::optional<std::pair<std::size_t, GradientEntry>> Agreement::first_mismatch(const std::vector<Tensor>& found) {
  for (std::size_t output = 0; output < found.size(); ++output) {
    const Comparison comparison = compare(output, found[output]);
    if (!comparison.mismatches.empty()) return std::pair(output, comparison.mismatches[0]);
  }
  return std::nullopt;
}

std::optional<std::string> find_divergence(const Subject& real, const CheckOptions& options) {
  const auto run = [&](const Subject& subject, const RewriteOptions& rewrites) {
    return evaluate_all(subject.outputs, subject.feed(), {.device = options.device, .rewrites = rewrites});
  };
  Agreement of_outputs(real, widened(real), options);
  auto mismatch = of_outputs.first_mismatch(run(real, options.rewrites));
  if (!mismatch) return std::nullopt;
  if (auto inside = has_scan(real) ? find_divergence(unrolled(real), options) : std::nullopt) return inside;
  Var place = real.outputs[mismatch->first];

  const Vars values = real.live_values();
  Subject every{{}, real.sources};
  for (const Var& value : values) every.outputs.push_back(cast(value, DType::f64));
  // A rule that needs a value to have no other reader now leaves it alone, and only the output shows its work.
  if (const auto earlier = Agreement(real, widened(every), options).first_mismatch(run(every, options.rewrites))) {
    mismatch = earlier;
    place = values[earlier->first];
  }
  const auto rule = guilty_rule(real, options.rewrites, [&](const RewriteOptions& fewer) {
    return !of_outputs.first_mismatch(run(real, fewer));
  });
  const GradientEntry& entry = mismatch->second;
  return message(real.graph().describe(place.node()), ": gives ", entry.bprop, " at ", entry.index,
                 options.device.cuda ? " on the GPU" : " in the real program", ", but ", entry.expected,
                 options.device.cuda ? " on the CPU. " : " in the f64 replay. ", cause_of(rule));
}

std::optional<std::string> find_wrong_lowering(const Subject& real, const CheckOptions& options) {
  const Subject flat = unrolled(real);
  std::map<std::string, std::string> places;  // the first of each op
  for_each_live(flat.outputs, [&](const Node& node) {
    if (has_fprop_and_lower(*node.op)) places.try_emplace(node.op->name(), flat.graph().describe(node));
  });
  if (places.empty()) return std::nullopt;
  Agreement with_fprop(real, widened(real), options);
  for (const auto& [name, place] : places) {
    const Subject lowered = with_lowered(flat, name);
    const auto found = evaluate_all(lowered.outputs, lowered.feed(), plain_options(options.device));
    if (const auto mismatch = with_fprop.first_mismatch(found)) {
      const GradientEntry& entry = mismatch->second;
      return message(place, ": its lower, which exports use, computes something else than its fprop. Output ",
                     mismatch->first, " of the function is then ", entry.bprop, " at ", entry.index, ", and not ",
                     entry.expected);
    }
  }
  return std::nullopt;
}

}  // namespace cotan::detail
