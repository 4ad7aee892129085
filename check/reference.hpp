// Holds the real program, with its dtype, device and rewrites, to the plain f64 replay.
#pragma once

#include <cotan/check/gradient_check.hpp>
#include <cotan/check/subject.hpp>

namespace cotan::detail {

inline CompileOptions real_options(const CheckOptions& options) {
  return {.device = options.device, .rewrites = options.rewrites};
}

/// What the real program gave for a subject in one run. Where threads race, another run need not give the same.
struct RealRun {
  RealRun(const Subject& real, const CheckOptions& options)
      : subject(real), outputs(evaluate_all(real.outputs, real.feed(), real_options(options))) {}

  Subject subject;
  std::vector<Tensor> outputs;
};

class Reference {
 public:
  /// `wide` computes in f64 what is expected of a program with the precision of `real`.
  Reference(const Subject& real, Subject wide, const CheckOptions& options);

  /// Also puts up with the rounding of another widened way to the same outputs.
  void allow_rounding_of(Subject other) { other_ = std::move(other); }

  struct Comparison {
    /// The entries that neither the dtype's tolerance nor rounding explains. What was found is in `bprop`.
    std::vector<GradientEntry> mismatches;
    /// The largest difference that needed rounding to explain it, if that is past the tolerance.
    double rounding = 0;
  };
  Comparison compare(std::size_t output, const Tensor& found);

  /// The first of all outputs that has a mismatch, and that mismatch.
  std::optional<std::pair<std::size_t, GradientEntry>> first_mismatch(const std::vector<Tensor>& found);

 private:
  void measure_noise();

  Subject wide_;
  std::optional<Subject> other_;
  Device device_;
  Precision precision_;
  double tolerance_;
  std::vector<Tensor> expected_;
  std::vector<std::vector<double>> noise_;  // measured when it is first needed
};

/// The pass, rule or setting of `given` without which a program of `real` agrees, as a sentence.
std::optional<std::string> find_cause(const CompileOptions& given,
                                      const std::function<bool(const CompileOptions&)>& agrees);

struct Divergence {
  std::string text;
  /// Whether the compiler is to blame, and not a kernel or the dtype's range.
  bool has_cause;
};

/// If the real program's outputs differ from the replay's: the first node at which they part, and why.
std::optional<Divergence> find_divergence(const RealRun& run, const CheckOptions& options);

/// Every output in f64, as a Reference needs it.
Subject with_f64_outputs(Subject subject);

}  // namespace cotan::detail
