#include <cmath>
#include <cotan/check/diagnosis.hpp>
#include <cotan/engine/detail/shapes.hpp>
#include <functional>
#include <numeric>
#include <optional>

namespace cotan::detail_ {
namespace {

Index ravel(const Dims& index, const Shape& shape) {
  const Dims strides = strides_of(shape);
  return std::inner_product(index.begin(), index.end(), strides.begin(), Index{0});
}

/// Whether a guess at the mistake accounts for nearly all of the error. `residue` is what it leaves of an entry's.
bool explains(const std::vector<GradientEntry>& wrong, const std::function<double(const GradientEntry&)>& residue) {
  double left = 0;
  double error = 0;
  for (const GradientEntry& entry : wrong) {
    left = std::hypot(left, residue(entry));
    error = std::hypot(error, entry.bprop - entry.expected);
  }
  return left <= 0.02 * error;
}

/// Whether `found` is the gradient with two axes swapped. Where their sizes differ, a kernel can have written its
/// result with the transpose's strides, or read it so.
bool is_transposed(const std::vector<GradientEntry>& wrong, const Tensor& found) {
  const Shape& shape = found.shape();
  for (int a = 0; a < shape.size(); ++a) {
    for (int b = 0; b < a; ++b) {
      Axes order = all_axes(shape.size());
      std::swap(order[a], order[b]);
      for (const Shape& from : {shape, permute(shape, order)}) {
        const auto residue = [&](const GradientEntry& entry) {
          const Dims index = unravel(ravel(entry.index, shape), from);
          return found.at(ravel(permute(index, order), permute(from, order))) - entry.expected;
        };
        if (explains(wrong, residue)) return true;
      }
    }
  }
  return false;
}

std::optional<std::string> common_factor(const std::vector<GradientEntry>& wrong) {
  const double factor = wrong[0].bprop / wrong[0].expected;
  const bool is_common = std::ranges::all_of(wrong, [&](const GradientEntry& entry) {
    return std::abs(entry.bprop / entry.expected - factor) <= 0.01 * std::min(std::abs(factor), std::abs(factor - 1));
  });
  if (!is_common) return std::nullopt;
  if (factor == 0) return "bprop gives zeros";
  return std::abs(factor + 1) < 0.01 ? "bprop has the wrong sign"
                                     : message("bprop is off by a constant factor of ", factor);
}

}  // namespace

GradientEntry compared(const Shape& shape, Index flat, double bprop, double expected, double typical) {
  const double error =
      bprop == expected ? 0 : std::abs(bprop - expected) / std::max({std::abs(bprop), std::abs(expected), typical});
  return {unravel(flat, shape), bprop, expected, error};
}

std::string diagnose(const InputReport& input, const Tensor& found, std::span<const double> untransposed) {
  const std::vector<GradientEntry>& wrong = input.wrong;
  if (wrong.empty())
    return std::ranges::any_of(input.not_finite, [](const auto& entry) { return std::isfinite(entry.expected); })
               ? "bprop is not finite where the function is smooth"
               : "";
  if (wrong.size() == 1 && found.size() > 1)
    return message("bprop is wrong at the single entry ", wrong[0].index, " of those checked");
  if (const std::optional<std::string> factor = common_factor(wrong)) {
    const bool everywhere = input.entries == 0 || std::ssize(wrong) == found.size();
    return everywhere ? *factor : message(*factor, " at ", wrong.size(), " of the entries checked");
  }

  std::string text = message("bprop is wrong at ", wrong.size(), wrong.size() == 1 ? " entry" : " entries");
  const auto beside_untransposed = [&](const GradientEntry& entry) {
    return untransposed[ravel(entry.index, found.shape())] - entry.bprop;
  };
  if (is_transposed(wrong, found)) {
    text += ": it gives the transpose of the gradient";
  } else if (!untransposed.empty() && explains(wrong, beside_untransposed)) {
    text += ": it multiplies dy by the Jacobian, and must use its transpose";
  }
  return text;
}

}  // namespace cotan::detail_
