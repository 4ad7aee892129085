// An error for bad data, from a function that is built of other ops.
#pragma once

#include <cotan/engine/apply.hpp>

namespace cotan::detail {

/// `value` again. When the program runs, it is an error of `name` unless `condition` is true everywhere.
Var guarded(const Var& value, const Var& condition, std::string name, std::string reason);

/// The same for i64 values that must be from 0 to `last`. `explain` gets the first that is not, and its position.
Var within(const Var& values, Index last, std::string name, std::function<std::string(Index, Index)> explain);

// The ops behind them are here so that exporters can recognise them.

struct Guard {
  std::string label;
  std::string reason;
  /// Whether it stands for an optimizer's check.
  bool is_of_finiteness = false;

  std::string name() const { return label; }
  static Types setup(const Types& inputs) { return {inputs[0]}; }
  Kernel prepare(Preparation& node) const;
  Kernel prepare_cuda(Preparation& node) const;
  static Vars bprop(const Adjoint& g) { return {g.dy(), {}}; }
  Vars batched(const Stacks& s) const { return {apply(*this, s.given(0), s.given(1))}; }
};

struct Within {
  Index last;
  std::string label;
  std::function<std::string(Index, Index)> explain;

  std::string name() const { return label; }
  static Types setup(const Types& inputs) { return inputs; }
  Kernel prepare(Preparation& node) const;
  Kernel prepare_cuda(Preparation& node) const;
};

}  // namespace cotan::detail
