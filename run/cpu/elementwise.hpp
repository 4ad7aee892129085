// The functions that a loop's instructions become. Each works on one block of rows and columns.
#pragma once

#include <cotan/ops/math/loop.hpp>
#include <cotan/run/cpu/isa.hpp>

namespace cotan::cpu {

/// An operand's part of a block. The step between rows is in bytes, and that between columns in elements.
struct Block {
  std::byte* data;
  Index row_step;
  Index column_step;
};

/// A function does not read the elements of operands that it does not have. All have a column step of 1, unless it says
/// otherwise.
using BlockFunction = void (*)(Index rows, Index columns, const Block& out, const Block& a, const Block& b,
                               const Block& c);

/// For a functor with vectors, or else null. Of two operands, one may have a column step of 0, unless the
/// function is only for `one_dense_row`, which starts sooner.
template <Isa, class T>
BlockFunction vector_function(std::size_t functor, bool one_dense_row);

/// Gathers `a` into `out`, which is f64 and may also have a column step of 0.
template <Isa, class T>
BlockFunction reduce_function(detail::Loop::Combine combine);

/// Copies an `a` whose rows are one element apart.
template <Isa, class T>
BlockFunction transpose_function();

/// For the instructions that have no vector function.
BlockFunction plain_function(const detail::Loop::Instruction& instruction);

/// With any steps.
BlockFunction copy_function(DType dtype);

}  // namespace cotan::cpu
