#include <cotan/engine/detail/checked.hpp>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/ops/elementwise.hpp>
#include <cotan/ops/matmul.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/nodes/matmul.hpp>
#include <cotan/ops/nodes/movement.hpp>

namespace cotan {
namespace {

using detail_::MatMul;

/// Multiplies every row of x[..., k] by one matrix, in a single product.
Var multiply_rows(const Var& x, const Var& matrix, bool transposed) {
  Shape shape = x.shape();
  const Var rows = reshape(x, {element_count(shape.slice(0, x.rank() - 1)), shape.back()});
  const Var product = apply(MatMul{.transpose_b = transposed}, rows, matrix);
  shape.back() = product.size(1);
  return reshape(product, shape);
}

void require_inner_sizes(Index a, Index b) { require(a == b, "inner sizes ", a, " and ", b, " differ"); }

}  // namespace

Types MatMul::setup(const Types& inputs) const {
  const Shape& a = inputs[0].shape;
  const Shape& b = inputs[1].shape;
  const auto size = [](const Shape& shape, bool last) { return shape[shape.size() - (last ? 1 : 2)]; };
  require_inner_sizes(size(a, !transpose_a), size(b, transpose_b));
  Shape shape = broadcast_shapes(a.slice(0, a.size() - 2), b.slice(0, b.size() - 2));
  shape.push_back(size(a, transpose_a));
  shape.push_back(size(b, !transpose_b));
  return {{require_floating(inputs), shape}};
}

// For c = a b: da = dc b' and db = a' dc. An operand that is stored transposed gets the transpose of its gradient.
Vars MatMul::bprop(const Adjoint& g) const {
  const Var& a = g.x(0);
  const Var& b = g.x(1);
  const Var da =
      transpose_a ? apply(MatMul{transpose_b, true}, b, g.dy()) : apply(MatMul{false, !transpose_b}, g.dy(), b);
  const Var db =
      transpose_b ? apply(MatMul{true, transpose_a}, g.dy(), a) : apply(MatMul{!transpose_a, false}, a, g.dy());
  return {sum_to(da, a.shape()), sum_to(db, b.shape())};
}

AxisRules MatMul::axes(const Types& in, const Types& out) const {
  constexpr int none = AxisRule::none;
  const auto stack = [](const Type& type) { return Type{type.dtype, type.shape.slice(0, type.rank() - 2)}; };
  const auto side = [](const Type& type, bool last) { return type.rank() - (last ? 1 : 2); };
  AxisRules rules = broadcast_axes({stack(in[0]), stack(in[1])}, {stack(out[0])});
  rules.push_back({AxisRule::keeps, {side(in[0], transpose_a), none}, {side(out[0], false)}});
  rules.push_back({AxisRule::keeps, {none, side(in[1], !transpose_b)}, {side(out[0], true)}});
  rules.push_back({AxisRule::sums, {side(in[0], !transpose_a), side(in[1], transpose_b)}, {none}});
  return rules;
}

// A matrix that all samples share meets the rows of all of them in one product. On the left, that is (b' a')'.
Vars MatMul::batched(const Stacks& s) const {
  const auto turned = [](const Var& x, bool turn) { return turn ? transpose(x) : x; };
  if (!s.varies(1) && s.given(1).rank() == 2)
    return {multiply_rows(turned(s.x(0), transpose_a), s.given(1), transpose_b)};
  if (!s.varies(0) && s.given(0).rank() == 2)
    return {transpose(multiply_rows(turned(s.x(1), !transpose_b), s.given(0), !transpose_a))};
  return {apply(*this, aligned_input(s, 0), aligned_input(s, 1))};
}

Var matmul(const Term& left, const Term& right) {
  const Vars operands = Term::resolve({left, right});
  const Var& a = operands[0];
  const Var& b = operands[1];
  detail_::checked("matmul", {a, b}, [&] {
    require(a.rank() > 0 && b.rank() > 0, "an operand is a scalar: use * to scale");
    require_inner_sizes(a.shape().back(), b.shape()[std::max(b.rank() - 2, 0)]);
  });
  if (b.rank() == 1)
    return reshape(multiply_rows(a, reshape(b, {b.size(), 1}), false), a.shape().slice(0, a.rank() - 1));
  if (b.rank() == 2) return multiply_rows(a, b, false);
  if (a.rank() > 1) return apply(MatMul{}, a, b);
  const Var product = apply(MatMul{}, reshape(a, {1, a.size()}), b);
  return reshape(product, reduced_shape(product.shape(), {-2}, /*keep_axes=*/false));
}

Var linear(const Operand& x, const Operand& weight, const Var& bias) {
  detail_::checked("linear", {x, weight}, [&] {
    require(x.rank() > 0 && weight.rank() == 2, "needs x[..., inputs] and weight[outputs, inputs]");
    require_inner_sizes(x.shape().back(), weight.shape()[1]);
    if (bias.has_value())
      require(bias.shape() == Shape{weight.size(0)}, "the bias is ", bias.type(), " for ", weight.size(0), " outputs");
  });
  const Var product = multiply_rows(x, weight, true);
  return bias.has_value() ? product + bias : product;
}

}  // namespace cotan
