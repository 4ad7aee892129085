// What `check_gradients` found. A report converts to true if the check passed, and prints as a table, so it works in
// any test framework: `CHECK_MESSAGE(report, report)`, or `EXPECT_TRUE(report) << report`.
#pragma once

#include <cotan/engine/type.hpp>
#include <string>

namespace cotan {

/// From the best to the worst.
enum class Verdict : std::uint8_t {
  passed,
  nothing_checked,       ///< no input is differentiable, or one has a kink wherever it was probed
  too_little_precision,  ///< the differences are too uncertain to confirm or to blame some entry
  not_finite,            ///< the function or its gradient is NaN or infinite here
  wrong_gradient,        ///< at some entry, at a kink, or for some output gradient
  bad_kernel,            ///< a kernel breaks its contract, or a member of an op or a pass computes another function
};

/// One entry of a gradient.
struct GradientEntry {
  Dims index{};
  double bprop = 0;
  double expected = 0;
  /// The difference, relative to the larger of the two and of the gradient's typical entry.
  double error = 0;
};

/// The findings for one input or parameter.
struct InputReport {
  std::string name{};
  Type type{};
  int order = 1;
  Verdict verdict = Verdict::passed;

  /// How many single entries, and how many random directions through all entries, were confirmed.
  Index entries = 0;
  Index directions = 0;

  /// The entry with the largest error, of those that could be judged.
  GradientEntry worst{};
  std::vector<GradientEntry> wrong{}, kinks{}, imprecise{}, not_finite{};

  /// What the wrong entries have in common, as in "bprop has the wrong sign".
  std::string diagnosis{};

  /// About the smallest error in a single entry that the differences would have shown, measured like an entry's
  /// `error`. It is infinite if only some entries could be looked at.
  double sensitivity = 0;

  /// Whether this is about an output instead, and its entries are those of a `jvp`.
  bool forward_mode = false;
};

struct GradientReport {
  Verdict verdict = Verdict::passed;
  std::vector<InputReport> inputs{};

  /// The nodes at fault, each with its line and what is wrong with it.
  std::vector<std::string> culprits{};

  /// The random draws, running state and stop_gradient values that were held fixed.
  std::vector<std::string> held{};

  /// What limits the check, as each member of a custom op that it could not run, and what to try next.
  std::vector<std::string> notes{};

  explicit operator bool() const { return verdict == Verdict::passed; }
};

std::ostream& operator<<(std::ostream& stream, Verdict verdict);
std::ostream& operator<<(std::ostream& stream, const GradientReport& report);

}  // namespace cotan
