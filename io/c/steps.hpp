// The bodies of the C functions that do a step each.
#pragma once

#include <cotan/io/c/nest.hpp>
#include <cotan/io/c/ops.hpp>
#include <cotan/ops/nodes/history.hpp>

namespace cotan::c {

/// A function's parameter.
struct Array {
  std::string name;
  DType dtype;
  Index size;
  /// Its elements, if they are known. A step may ask for others in their place.
  std::shared_ptr<const Tensor> constant{};
  /// Whether a later step reads it.
  bool is_needed = true;
};

/// Arrays that are the same memory have one name. The outputs are as in a Statement.
struct Arrays {
  std::vector<Array> inputs, outputs;
};

/// The body of a function for a width of vectors.
using StepPrinter = std::function<void(const Machine& machine, Body& code)>;

void print_loop(const detail_::Loop& loop, const Arrays& arrays, const Machine& machine, Body& code);

/// Axes of this shape, with the strides of a loop's loads and then of its stores, and the cursors of those.
std::vector<Axis> axes_of(const detail_::Loop& loop, const Shape& shape);
std::vector<Cursor> cursors_of(const detail_::Loop& loop, const Arrays& arrays);
/// About how many instructions it computes an element in.
Index work_of(const detail_::Loop::Instruction& instruction);
Index work_of(const detail_::Loop& loop);
/// The widest dtype that varies along an axis with these strides, or nothing if some such dtype has no vectors.
std::optional<DType> widest_of(const detail_::Loop& loop, std::span<const Index> strides);
void clear(const Array& array, Code& code);

/// Packs constant inputs in the order in which it reads them. The `epilogue` may be null.
StepPrinter contraction_printer(const Contraction& op, const detail_::Loop* epilogue, Arrays& arrays);

void print_scatter(const Scatter& op, const Arrays& arrays, const Machine& machine, Body& code);

void print_cached_attention(const detail_::CachedAttention& op, const Types& inputs, const Machine& machine,
                            Body& code);
/// Nothing unless the op is a Recall or a Record. It is `in_place` if its output is its first input's memory.
std::optional<std::string> print_history_op(const OpPtr& op, const Types& inputs, bool in_place = false);

/// The types and small functions that `code` names, ready to go before it.
std::string helpers_for(const std::string& code);

}  // namespace cotan::c
