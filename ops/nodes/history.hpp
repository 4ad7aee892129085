// The ops with which a stream reads and writes its earlier steps.
//
// A *history* is a ring of [repeats, capacity, width], in which step s lies in row s mod capacity, so nothing moves as
// the stream goes on. A *block* is [repeats, steps, width], and `now` is an i64 scalar: the number of its first step.
#pragma once

#include <cotan/engine/apply.hpp>

namespace cotan::detail_ {

/// Inputs: a block, its history, `now`, and what came before step 0. That is a scalar, or has the history's type and
/// holds the steps from -capacity to -1. The output is [repeats, count * taps, width], and its row (i, j) is step
/// now - capacity + i * stride + j * dilation, which is not past the block.
struct Recall {
  Index count;
  Index stride = 1;
  Index taps = 1;
  Index dilation = 1;

  static std::string name() { return "recall"; }
  Types setup(const Types& inputs) const;
  Vars lower(const Vars& inputs) const;
  bool operator==(const Recall&) const = default;

  /// One of i and j: its size, and how far it moves among the steps and among the output's rows.
  struct Axis {
    Index size, step, pitch;
  };
  /// The two as a kernel's loops, of which the longer is the inner one.
  std::array<Axis, 2> axes_of_rows() const;
};

/// Inputs: a history, a block, `now`, and as an i64 scalar how many of the block's steps count. The output is the
/// history with those steps in it.
struct Record {
  static std::string name() { return "record"; }
  static Types setup(const Types& inputs) { return {inputs[0]}; }
  static Vars lower(const Vars& inputs);
  bool operator==(const Record&) const = default;
};

/// Causal attention. Inputs: a block's queries, keys and values, the histories of the keys and the values, and `now`. A
/// query sees its own step and `capacity` before it, as far as the stream goes back.
struct CachedAttention {
  Index heads;
  double scale;

  static std::string name() { return "cached attention"; }
  static Types setup(const Types& inputs);
  Vars lower(const Vars& inputs) const;
  bool operator==(const CachedAttention&) const = default;

  /// From those inputs, the operands of plain attention: the queries, all keys, all values and a mask.
  static Vars uncached(const Vars& inputs);
};

}  // namespace cotan::detail_
