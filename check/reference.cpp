#include <cotan/check/diagnosis.hpp>
#include <cotan/check/reference.hpp>
#include <cotan/compiler/passes.hpp>
#include <cotan/engine/detail/transform.hpp>

namespace cotan::detail_ {
namespace {

double tolerance_of(DType dtype) {
  constexpr std::array tolerances{1e-4, 1e-9, 4e-3, 3e-2};  // in the order of DType
  return tolerances.at(static_cast<std::size_t>(dtype));
}

std::string blame_pass(const std::string& name) {
  if (name == "merge") return "The pass 'merge' changes the result: an operator== calls different nodes equal";
  if (name == "layout") return "The pass 'layout' changes the result: a member permuted computes something else";
  return message(std::ranges::count(built_in_passes(), name) > 0 ? "The pass '" : "The rule '", name,
                 "' changes the result");
}

bool repeats(const RealRun& run, const CheckOptions& options) {
  constexpr int runs = 16;
  for (int i = 0; i < runs; ++i) {
    if (RealRun(run.subject, options).outputs != run.outputs) return false;
  }
  return true;
}

/// What changes how a program computes, and is no pass.
struct Setting {
  const char* text;
  void (*turn_off)(CompileOptions&);
};

constexpr std::array<Setting, 3> suspect_settings{{
    {".threads = 1", [](CompileOptions& options) { options.device.threads = 1; }},
    {".winograd = false", [](CompileOptions& options) { options.device.winograd = false; }},
    {".reuse_buffers = false", [](CompileOptions& options) { options.reuse_buffers = false; }},
}};

}  // namespace

std::optional<std::string> find_cause(const CompileOptions& given,
                                      const std::function<bool(const CompileOptions&)>& agrees) {
  std::string cause;
  // From the last, since leaving out an earlier pass also takes away what the later ones work on.
  const std::vector<std::string> names = pass_names(given.rewrites);
  CompileOptions fewer = given;
  for (auto name = names.rbegin(); name != names.rend() && cause.empty(); ++name) {
    fewer.rewrites.skip.push_back(*name);
    try {
      if (agrees(fewer)) cause = blame_pass(*name);
    } catch (const Error&) {  // some op cannot run without this rule
      fewer.rewrites.skip.pop_back();
    }
  }
  for (const Setting& setting : suspect_settings) {
    CompileOptions other = given;
    setting.turn_off(other);
    if (agrees(other)) cause += message(cause.empty() ? "It" : ". It also", " agrees with ", setting.text);
  }
  return cause.empty() ? std::nullopt : std::optional(cause);
}

Reference::Reference(const Subject& real, std::vector<Subject> ways, const CheckOptions& options)
    : ways_(std::move(ways)),
      device_(options.device),
      precision_(precision_of(real, options.tolerance)),
      tolerance_(std::max(tolerance_of(least_precise(real)), options.tolerance)),
      expected_(ways_[0].evaluate(plain_options(device_))) {}

double Reference::noise_at(std::size_t output, Index element) {
  double noise = 0;
  for (std::size_t way = 0; way < ways_.size(); ++way) {
    if (way == noise_.size())
      noise_.push_back(rounding_noise(ways_[way], way == 0 ? expected_ : ways_[way].evaluate(plain_options(device_)),
                                      precision_, /*runs=*/12, device_));
    noise += noise_[way][output].at(element);
  }
  return noise;
}

Reference::Comparison Reference::compare(std::size_t output, const Tensor& found) {
  const std::vector<double> real = found.to_vector();
  const std::vector<double> expected = expected_[output].to_vector();
  const double typical = typical_size(expected_[output]);
  Comparison result;
  for (Index i = 0; i < std::ssize(real); ++i) {
    const double difference = std::abs(real[i] - expected[i]);
    if (real[i] == expected[i] || (std::isnan(real[i]) && std::isnan(expected[i]))) continue;
    if (std::isfinite(difference) && difference <= tolerance_ * std::max(std::abs(expected[i]), typical)) continue;
    if (!(difference <= 4 * noise_at(output, i))) {
      result.mismatches.push_back(compared(found.shape(), i, real[i], expected[i], typical));
    } else if (difference > tolerance_) {
      result.rounding = std::max(result.rounding, difference);
    }
  }
  return result;
}

std::optional<std::pair<std::size_t, GradientEntry>> Reference::first_mismatch(const std::vector<Tensor>& found) {
  for (std::size_t output = 0; output < found.size(); ++output) {
    const Comparison comparison = compare(output, found[output]);
    if (!comparison.mismatches.empty()) return std::pair(output, comparison.mismatches[0]);
  }
  return std::nullopt;
}

std::optional<Divergence> find_divergence(const RealRun& run, const CheckOptions& options) {
  const Subject& real = run.subject;
  Reference of_outputs(real, {widened(real)}, options);
  auto mismatch = of_outputs.first_mismatch(run.outputs);
  if (!mismatch) return std::nullopt;
  if (auto inside = has_scan(real) ? find_divergence({unrolled(real), options}, options) : std::nullopt) return inside;
  Var place = real.outputs[mismatch->first];

  Subject every{{}, real.sources};
  for_each_live(real.outputs, [&](const Node& node) {
    std::ranges::copy(real.graph().outputs_of(node), std::back_inserter(every.outputs));
  });
  // With every value as an output, some rules no longer apply. Then only the real outputs show what those did.
  if (const auto earlier = Reference(real, {widened(every)}, options).first_mismatch(RealRun(every, options).outputs)) {
    mismatch = earlier;
    place = every.outputs[earlier->first];
  }
  const auto agrees = [&](const CompileOptions& chosen) { return !of_outputs.first_mismatch(real.evaluate(chosen)); };
  const std::optional<std::string> cause =
      repeats(run, options) ? find_cause(real_options(options), agrees)
                            : "Its result changes from run to run: suspect a race, and try .threads = 1";
  const GradientEntry& entry = mismatch->second;
  return Divergence{message(real.graph().describe(place.node()), ": gives ", entry.bprop, " at ", entry.index,
                            options.device.cuda ? " on the GPU" : " in the real program", ", but ", entry.expected,
                            options.device.cuda ? " on the CPU. " : " in the f64 replay. ",
                            cause.value_or("Its kernels compute different functions")),
                    cause.has_value()};
}

}  // namespace cotan::detail_
