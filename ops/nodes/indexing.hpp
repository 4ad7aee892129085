// The ops behind indexing.hpp.
#pragma once

#include <cotan/engine/apply.hpp>
#include <cotan/ops/math/indexing.hpp>
#include <cotan/ops/math/strides.hpp>

namespace cotan::detail_ {

/// Reads a region of its input.
struct Slice {
  Region region;
  Shape shape;
  /// An axis whose end was given, though nothing is cut off it. The same line may crop a shorter sequence.
  std::optional<int> whole_axis{};

  static std::string name() { return "slice"; }
  Types setup(const Types& inputs) const { return {{inputs[0].dtype, shape}}; }
  Vars bprop(const Adjoint& g) const;
  AxisRules axes(const Types& in, const Types& out) const;
  Slice resized(const Types& out) const { return {region, out[0].shape}; }
  Vars batched(const Stacks& s) const { return {apply(Slice{region.stacked(), s.stacked(shape)}, s.x())}; }
  Slice permuted(const Axes& order) const { return {region.permuted(order), permute(shape, order)}; }
  bool operator==(const Slice&) const = default;
};

/// Its transpose: puts each input into a region of the output.
struct InsertSlices {
  enum class Kind : std::uint8_t {
    concatenate,  ///< the regions cover the output, once
    pad,          ///< there is one region, and `fill` is round it
    sum,          ///< the inputs are added to zeros
  };

  Kind kind;
  std::vector<Region> regions;
  Shape shape;
  double fill = 0;

  std::string name() const;
  Types setup(const Types& inputs) const { return {{require_same_dtype(inputs), shape}}; }
  Vars bprop(const Adjoint& g) const;
  AxisRules axes(const Types& in, const Types& out) const;
  InsertSlices resized(const Types& out) const { return {kind, regions, out[0].shape, fill}; }
  Vars batched(const Stacks& s) const;
  InsertSlices permuted(const Axes& order) const;
  bool operator==(const InsertSlices&) const = default;

  /// Whether the pieces lie one after another along some axis, in any order.
  bool is_disjoint(const Types& pieces) const;
  bool adds() const { return kind == Kind::sum; }
  std::optional<double> background() const { return kind == Kind::concatenate ? std::nullopt : std::optional(fill); }
};

/// Inputs: the values and the indices. With `scatter_to` it is the transpose, which adds the values into zeros.
struct Gather {
  Index axis;
  bool allow_negative;
  std::optional<Shape> scatter_to{};
  /// The function that the user called, if it is another.
  const char* label = nullptr;

  std::string name() const {
    return label != nullptr ? label : message(allow_negative ? "gather" : "embedding", scatter_to ? " gradient" : "");
  }
  Types setup(const Types& inputs) const;
  Vars bprop(const Adjoint& g) const;
  AxisRules axes(const Types& in, const Types& out) const;
  Gather resized(const Types& out) const;
  std::optional<Vars> batched(const Stacks& s) const;
  bool operator==(const Gather&) const = default;

  bool adds() const { return scatter_to.has_value(); }
  Lookup lookup(const Types& inputs) const;
};

/// A table that is zero but for some rows. Each is listed once, in rising order. The list has a fixed length, so it
/// ends in rows of zeros whose number is the table's size.
struct SparseRows {
  Var values;
  Var rows;
};

/// Takes the inputs of a scatter, and gives SparseRows.
struct SumRows {
  Gather scatter;

  std::string name() const { return scatter.name(); }

  Types setup(const Types& inputs) const {
    const Index count = inputs[1].size();
    return {{inputs[0].dtype, {count, inputs[0].size() / count}}, {DType::i64, {count}}};
  }
};

/// The gradient of a table in that form, if it comes from fewer lookups than the table has rows. It has no CUDA kernel.
std::optional<SparseRows> sum_rows(const Var& gradient);

}  // namespace cotan::detail_
