// The ops behind reduce.hpp.
#pragma once

#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/shapes.hpp>
#include <cotan/ops/logic.hpp>
#include <cotan/ops/movement.hpp>

namespace cotan::detail_ {

// These ops keep the input's rank. `shape` is their output's, and has size 1 on the reduced axes.

struct Sum {
  Shape shape;
  /// Whether the result stays in f64. Only the CPU's compiler asks for that.
  bool wide = false;

  static std::string name() { return "sum"; }

  Types setup(const Types& inputs) const {
    require(broadcasts_to(shape, inputs[0].shape), "cannot sum to the shape ", shape);
    const DType dtype = require_floating(inputs);
    return {{wide ? DType::f64 : dtype, shape}};
  }

  static Vars bprop(const Adjoint& g) { return {broadcast_to(g.dy(), g.x().shape())}; }
  static AxisRules axes(const Types& in, const Types& out) { return broadcast_axes(in, out, AxisRule::add); }
  Sum resized(const Types& out) const { return {out[0].shape, wide}; }
  Vars batched(const Stacks& s) const { return {apply(Sum{s.stacked(shape)}, s.x())}; }
  Sum permuted(const Axes& order) const { return {permute(shape, order), wide}; }
  bool operator==(const Sum&) const = default;
};

struct Max {
  Shape shape;

  static std::string name() { return "max"; }

  Types setup(const Types& inputs) const {
    require(inputs[0].size() > 0 || element_count(shape) == 0, "there are no elements to take the largest of");
    return {{require_floating(inputs), shape}};
  }

  Vars bprop(const Adjoint& g) const {
    const Var is_largest = equal(g.x(), g.y());
    return {where(is_largest, g.dy() / sum_to(cast(is_largest, g.x().dtype()), shape), 0)};
  }

  static AxisRules axes(const Types& in, const Types& out) { return broadcast_axes(in, out, AxisRule::max); }
  static Max resized(const Types& out) { return {out[0].shape}; }
  Vars batched(const Stacks& s) const { return {apply(Max{s.stacked(shape)}, s.x())}; }
  Max permuted(const Axes& order) const { return {permute(shape, order)}; }
  bool operator==(const Max&) const = default;
};

/// Numbers whose order is the reverse of x's. Doing it twice gives x.
Var in_reverse_order(const Var& x);

/// The product along an axis that is not empty, which stays with size 1.
Var product_along(Var x, Index axis);

/// sqrt(x), with the gradient 0 at 0.
Var root_flat_at_zero(const Var& x);

}  // namespace cotan::detail_
