// Holds the real program, with its dtype, device and rewrites, to the plain f64 replay.
#pragma once

#include <cotan/engine/check/subject.hpp>
#include <cotan/engine/gradient_check.hpp>

namespace cotan::detail {

inline CompileOptions real_options(const CheckOptions& options) {
  return {.device = options.device, .rewrites = options.rewrites};
}

class Agreement {
 public:
  /// `wide` computes in f64 what is expected of a program with the precision of `real`.
  Agreement(const Subject& real, Subject wide, const CheckOptions& options);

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
  Subject wide_;
  Device device_;
  Precision precision_;
  double tolerance_;
  std::vector<Tensor> expected_;
  std::vector<std::vector<double>> noise_;  // measured when it is first needed
};

/// If the real program's outputs differ from the replay's: the first node at which they part, and why.
std::optional<std::string> find_divergence(const Subject& real, const CheckOptions& options);

/// The first op whose `lower` computes something else than its `fprop`, which no run on the CPU would show.
std::optional<std::string> find_wrong_lowering(const Subject& real, const CheckOptions& options);

}  // namespace cotan::detail
