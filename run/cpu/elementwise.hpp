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

template <class T>
[[gnu::always_inline]] inline T* row_of(const Block& block, Index row) {
  return reinterpret_cast<T*>(block.data + row * block.row_step);
}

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
BlockFunction reduce_function(detail_::Loop::Combine combine);

/// For the instructions that have no vector function.
template <Isa>
BlockFunction plain_function(const detail_::Loop::Instruction& instruction);

/// With any steps. The operands do not overlap.
template <Isa>
BlockFunction copy_function(DType dtype);

inline BlockFunction copy_function(DType dtype, Isa isa) {
  return on_isa(isa, [dtype](auto known) { return copy_function<known>(dtype); });
}

}  // namespace cotan::cpu
