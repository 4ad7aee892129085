// The op behind `transpose`, and the movements that only the library makes.
#pragma once

#include <cotan/engine/detail/primitives.hpp>
#include <cotan/ops/movement.hpp>

namespace cotan::detail_ {

struct Transpose {
  Axes order;
  /// Made by the compiler to restore the user's axis order, and put off for as long as later ops can do without.
  bool deferred = false;

  static std::string name() { return "transpose"; }
  Types setup(const Types& inputs) const;
  Vars bprop(const Adjoint& adjoint) const;
  AxisRules axes(const Types& in, const Types& out) const;
  Vars batched(const Stacks& s) const;
  bool operator==(const Transpose&) const = default;
};

/// A transpose that merges with the one that made x, and vanishes if they cancel.
Var reorder(const Var& x, Transpose transpose);

/// Adds `op`, which works on operands with their axes in `order`, to operands and results in the user's order.
Vars apply_in_order(const OpPtr& op, Vars inputs, const Axes& order);

Var with_axis_moved(const Var& x, Index from, Index to);

/// Each position of an axis so many times in a row: a b gives a a b b.
Var repeat_each(const Var& x, Index axis, Index times);

/// Casts each Var to what `dtype` makes of its dtype, or to the dtype of its counterpart in `types`.
Vars cast_each(Vars vars, DType (*dtype)(DType));
Vars cast_each(Vars vars, const Types& types);

}  // namespace cotan::detail_
