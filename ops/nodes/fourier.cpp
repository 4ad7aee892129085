#include <bit>
#include <cmath>
#include <cotan/engine/detail/shapes.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/matmul.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/nodes/fourier.hpp>
#include <numbers>

namespace cotan::detail_ {
namespace {

constexpr Index longest_product = 16;

/// The complex constants [shape..., 2] whose number i is `root_of_unity(numerator(i), denominator)`.
Var roots(const Graph& graph, DType dtype, const Shape& shape, const std::function<Index(Index)>& numerator,
          Index denominator) {
  const auto part = [&](Index i) { return root_of_unity(numerator(i / 2), denominator).at(i % 2); };
  return graph.constant(generate({dtype, joined(shape, {2})}, part));
}

Var complex_product(const Var& a, const Var& b) {
  const Vars u = split_evenly(a, -1, 2);
  const Vars v = split_evenly(b, -1, 2);
  return concatenate({u[0] * v[0] - u[1] * v[1], u[0] * v[1] + u[1] * v[0]}, -1);
}

Var complex_transform(const Var& x, bool transposed) { return apply(Fourier{x.size(-2), false, transposed}, x); }

Var as_product(const Fourier& op, const Var& x) {
  const Index parts = op.is_real ? 1 : 2;
  const Index columns = element_count(op.side(!op.transposed));
  const auto element = [&](Index i) {
    const Index row = i / columns;
    const auto [cosine, sine] = root_of_unity(row / parts * (i % columns / 2), op.length);
    return (row % parts == 0 ? std::array{cosine, sine} : std::array{-sine, cosine}).at(i % 2);
  };
  const Var matrix = x.graph().constant(generate({x.dtype(), {op.length * parts, columns}}, element));
  return matmul(reshape(x, {x.size(0), element_count(op.side(false))}), op.transposed ? transpose(matrix) : matrix);
}

Var as_complex(const Fourier& op, const Var& x) {
  if (op.transposed) return select(complex_transform(resized_along(x, 1, op.length), true), -1, 0);
  return resized_along(complex_transform(stack({x, 0}, -1), false), 1, op.length / 2 + 1);
}

/// Cooley and Tukey's step: with the signal as a matrix, transform its columns, turn each element, and transform the
/// rows.
Var in_two_steps(const Fourier& op, const Var& x) {
  auto rows = static_cast<Index>(std::sqrt(op.length));
  while (op.length % rows != 0) --rows;
  const Index columns = op.length / rows;
  const auto swapped = [](const Var& matrices) { return transpose(matrices, {0, 2, 1, 3}); };
  const auto angle = [&](Index i) { return i / rows * (i % rows) * (op.transposed ? -1 : 1); };
  const Var first = complex_transform(swapped(reshape(x, {x.size(0), rows, columns, 2})), op.transposed);
  const Var turned = complex_product(first, roots(x.graph(), x.dtype(), {columns, rows}, angle, op.length));
  return swapped(complex_transform(swapped(turned), op.transposed));
}

/// Bluestein's method: k t = (k^2 + t^2 - (k - t)^2) / 2, so the sum is a convolution, which may have any length.
Var as_convolution(const Fourier& op, const Var& x) {
  const Index n = op.length;
  const auto size = static_cast<Index>(std::bit_ceil(static_cast<std::uint64_t>(2 * n - 1)));
  const auto angle = [&](Index t) { return t * t * (op.transposed ? -1 : 1); };
  const auto against = [&](Index t) { return -angle(std::min(t, size - t)); };
  const Var chirp = roots(x.graph(), x.dtype(), {n}, angle, 2 * n);
  const Var taps = roots(x.graph(), DType::f64, {size}, against, 2 * n);  // a constant, and so worth its precision
  const Var filter = cast(complex_transform(taps, false) / static_cast<double>(size), x.dtype());
  const Var spectrum = complex_transform(resized_along(complex_product(x, chirp), 1, size), false);
  return complex_product(resized_along(complex_transform(complex_product(spectrum, filter), true), 1, n), chirp);
}

}  // namespace

std::vector<Index> prime_factors(Index number) {
  std::vector<Index> factors;
  for (Index factor = 2; factor * factor <= number; ++factor) {
    for (; number % factor == 0; number /= factor) factors.push_back(factor);
  }
  if (number > 1) factors.push_back(number);
  return factors;
}

std::array<double, 2> root_of_unity(Index numerator, Index denominator) {
  const Index within_a_turn = (numerator % denominator + denominator) % denominator;
  const Index quarters = (8 * within_a_turn + denominator) / (2 * denominator);
  const auto rest = static_cast<double>(4 * within_a_turn - quarters * denominator) / static_cast<double>(denominator);
  std::array root{std::cos(rest * std::numbers::pi / 2), -std::sin(rest * std::numbers::pi / 2)};
  for (Index i = 0; i < quarters; ++i) root = {root[1], -root[0]};
  return root;
}

Var resized_along(const Var& x, Index axis, Index size) {
  const Dims before = Dims::filled(x.rank(), 0);
  Dims after = before;
  after[axis] = size - x.size(axis);
  return pad(x, before, after);
}

Shape Fourier::side(bool is_output) const {
  if (!is_real) return {length, 2};
  return is_output == transposed ? Shape{length} : Shape{length / 2 + 1, 2};
}

Types Fourier::setup(const Types& inputs) const { return {{inputs[0].dtype, joined(batch(inputs[0]), side(true))}}; }

Vars Fourier::lower(const Vars& inputs) const {
  const Type& input = inputs[0].type();
  const Var rows = reshape(inputs[0], prepended(element_count(batch(input)), side(false)));
  const bool is_prime = prime_factors(length).size() == 1;
  const bool is_short = length <= (is_prime ? longest_direct_prime : longest_product);
  const auto method = is_short ? as_product : (is_real ? as_complex : (is_prime ? as_convolution : in_two_steps));
  return {reshape(method(*this, rows), setup({input})[0].shape)};
}

}  // namespace cotan::detail_
