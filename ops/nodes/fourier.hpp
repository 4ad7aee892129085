// The op behind spectrum.hpp.
#pragma once

#include <cotan/engine/apply.hpp>

namespace cotan::detail_ {

/// The discrete Fourier transform as a linear map of real numbers, or the transpose of that map, which is its gradient.
/// Its lowering cuts it into shorter ones, and those at last into matrix products.
struct Fourier {
  Index length;
  /// From [..., length] to [..., length / 2 + 1, 2]. Otherwise both sides are [..., length, 2].
  bool is_real;
  /// Of a complex transform, this is the inverse times the length.
  bool transposed = false;

  /// The axes of one signal or spectrum, as it goes in or comes out.
  Shape side(bool is_output) const;
  Shape batch(const Type& input) const { return input.shape.slice(0, input.rank() - side(false).size()); }

  std::string name() const { return is_real ? (transposed ? "irfft" : "rfft") : "fft"; }
  Types setup(const Types& inputs) const;
  Vars bprop(const Adjoint& g) const { return {apply(Fourier{length, is_real, !transposed}, g.dy())}; }
  Vars lower(const Vars& inputs) const;
  AxisRules axes(const Types& in, const Types& out) const { return leading_axes(batch(in[0]).size(), in, out); }
  Vars batched(const Stacks& s) const { return {apply(*this, s.x())}; }
  bool operator==(const Fourier&) const = default;
};

/// In rising order.
std::vector<Index> prime_factors(Index number);

/// Up to this, a prime length is transformed by its n^2 terms. A longer one becomes a convolution.
inline constexpr Index longest_direct_prime = 61;

/// The cosine and the sine of -2 pi numerator / denominator. They are exact at the quarter turns.
std::array<double, 2> root_of_unity(Index numerator, Index denominator);

/// Cut off or filled up with zeros, to this size along an axis.
Var resized_along(const Var& x, Index axis, Index size);

/// [..., count, width]: the parts of the last axis that start at each multiple of `hop`.
Var frames_of(const Var& x, Index count, Index width, Index hop);

}  // namespace cotan::detail_
