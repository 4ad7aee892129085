// Holds the real program, with its dtype, device and rewrites, to a reference: a replay in f64 without rewrites.
#pragma once

#include <cotan/check/gradient_check.hpp>
#include <cotan/check/subject.hpp>

namespace cotan::detail_ {

inline CompileOptions real_options(const CheckOptions& options) {
  return {.device = options.device, .rewrites = options.rewrites};
}

/// What the real program gave for a subject in one run. Where threads race, another run need not give the same.
struct RealRun {
  RealRun(const Subject& real, const CheckOptions& options)
      : subject(real), outputs(real.evaluate(real_options(options))) {}

  Subject subject;
  std::vector<Tensor> outputs;
};

class Reference {
 public:
  /// What is expected of a program with the precision of `real`. Each of the widened `ways` computes the same outputs:
  /// the first gives their values, and the rounding of all is allowed for.
  Reference(const Subject& real, std::vector<Subject> ways, const CheckOptions& options);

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
  double noise_at(std::size_t output, Index element);

  std::vector<Subject> ways_;
  Device device_;
  Precision precision_;
  double tolerance_;
  std::vector<Tensor> expected_;
  std::vector<std::vector<Tensor>> noise_;  // of each way, measured when it is first needed
};

/// The pass, rule or setting of `given` without which a program `agrees` with its reference, as a sentence.
std::optional<std::string> find_cause(const CompileOptions& given,
                                      const std::function<bool(const CompileOptions&)>& agrees);

struct Divergence {
  std::string text;
  /// Whether the compiler is to blame, and not a kernel or the dtype's range.
  bool has_cause;
};

/// If the real program's outputs differ from the replay's: the first node at which they part, and why.
std::optional<Divergence> find_divergence(const RealRun& run, const CheckOptions& options);

}  // namespace cotan::detail_
