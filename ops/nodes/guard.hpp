// An error for bad data, from a function that is built of other ops.
#pragma once

#include <cotan/engine/apply.hpp>

namespace cotan::detail_ {

struct Guard {
  std::string label;
  std::string reason;
  /// Whether it stands for an optimizer's check.
  bool is_of_finiteness = false;

  std::string name() const { return label; }
  static Types setup(const Types& inputs) { return {inputs[0]}; }
  static Vars bprop(const Adjoint& g) { return {g.dy(), {}}; }
  static AxisRules axes(const Types& in, const Types& out) { return broadcast_axes({in[0], Type{}}, out); }
  Vars batched(const Stacks& s) const { return {apply(*this, s.given(0), s.given(1))}; }
};

struct Within {
  Index last;
  std::string label;
  std::function<std::string(Index, Index)> explain;

  std::string name() const { return label; }
  static Types setup(const Types& inputs) { return inputs; }
  static AxisRules axes(const Types& in, const Types& out) { return broadcast_axes(in, out); }
};

/// `value` again. When the program runs, it is an error of `name` unless `condition` is true everywhere.
inline Var guarded(const Var& value, const Var& condition, std::string name, std::string reason) {
  return apply(Guard{std::move(name), std::move(reason)}, value, condition);
}

/// The same for i64 values that must be from 0 to `last`. `explain` gets the first that is not, and its position.
inline Var within(const Var& values, Index last, std::string name, std::function<std::string(Index, Index)> explain) {
  return apply(Within{last, std::move(name), std::move(explain)}, values);
}

}  // namespace cotan::detail_
