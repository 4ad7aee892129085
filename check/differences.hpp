// Judging a gradient by central differences of the sum of the outputs, each weighted by its output gradient.
#pragma once

#include <cotan/check/direction.hpp>
#include <cotan/check/gradient_check.hpp>
#include <cotan/check/sweep.hpp>

namespace cotan::detail {

/// The root of the mean square of the finite values.
double typical_size(std::span<const double> values);

GradientEntry compared(const Shape& shape, Index flat, double bprop, double expected, double typical);

class Differences {
 public:
  /// `claims` are the gradients that bprop gives for the checked sources of the widened subject.
  Differences(Subject wide, const Subject& claims, std::vector<Tensor> output_gradients, const CheckOptions& options);

  /// Judges the gradient of the checked source with this number.
  InputReport check(std::size_t number, Stream stream);

  /// What bprop gives for that source.
  const Tensor& claim(std::size_t number) const { return analytic_[number]; }
  /// The Jacobian times the output gradients, where bprop must use its transpose. It is empty if that is not square.
  std::vector<double> untransposed(std::size_t number);

  /// Describes the first kink so far at which bprop's slope is not between those of the two sides.
  const std::optional<std::string>& wrong_subgradient() const { return wrong_subgradient_; }

 private:
  /// How differences are taken at some precision.
  struct Rules {
    double step;        // relative to the input's size: near the cube root of the rounding error
    double ratio;       // between the steps that are tried; a whole one could hit a period again and again
    double tolerance;   // the relative error that is put down to approximations inside an op
    double resolution;  // the uncertainty, relative to the gradient, at which it needs no further step

    static Rules of(const Precision& precision);
  };
  struct Finding;

  Direction whole_of(std::size_t number, Stream stream) const;
  std::vector<double> changes(const Var& input, std::span<const double> point);
  Difference differences(const Direction& direction, double step);
  Finding judge(const Direction& direction);
  void add_entry(const Direction& whole, Index i, InputReport& report);
  Difference rung_below(const Direction& direction, const Difference& last);
  double least_step(const Direction& direction) const;
  Finding climb(const Direction& direction, const Difference& usual);
  bool blames_still_outputs(const Direction& direction, const Finding& finding);
  bool tie_explains(const Direction& entry, Interval slopes);
  Index narrow(Direction direction);

  Subject subject_;
  std::vector<Tensor> output_gradients_;
  const CheckOptions& options_;
  Precision precision_;
  Rules rules_;
  Program program_;
  Subject gradients_;
  std::optional<Program> gradient_program_;  // compiled when it is first needed
  std::vector<Tensor> analytic_;
  std::vector<std::vector<double>> analytic_noise_;
  // One entry for each element of each output.
  std::vector<double> weights_, base_, noise_;
  std::vector<bool> moved_;  // in the latest differences
  double total_noise_ = 0;
  double largest_noise_ = 0;
  std::optional<std::string> wrong_subgradient_;
};

}  // namespace cotan::detail
