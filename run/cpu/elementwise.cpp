// Plain loops, for the dtypes and ops that need no hand-written SIMD.
#include <cotan/ops/math/dtypes.hpp>
#include <cotan/ops/math/elementwise.hpp>
#include <cotan/run/cpu/elementwise.hpp>

namespace cotan::cpu {
namespace {

template <class T>
T* row_in(const Block& block, Index row) {
  return reinterpret_cast<T*>(block.data + row * block.row_step);
}

/// A mask is read as bytes, since compilers do not vectorize a choice by a bool.
template <class Functor, class Out, class In, class First = In>
void plain_block(Index rows, Index columns, const Block& out, const Block& a, const Block& b, const Block& c) {
  for (Index row = 0; row < rows; ++row) {
    Out* y = row_in<Out>(out, row);
    const First* first = row_in<First>(a, row);
    const In* second = row_in<In>(b, row);
    const In* third = row_in<In>(c, row);
    for (Index i = 0; i < columns; ++i) {
      if constexpr (Functor::arity == 1) y[i] = convert<Out>(Functor()(first[i]));
      if constexpr (Functor::arity == 2) y[i] = Functor()(first[i], second[i]);
      if constexpr (Functor::arity == 3) y[i] = Functor()(first[i] != 0, second[i], third[i]);
    }
  }
}

template <class T>
void copy_block(Index rows, Index columns, const Block& out, const Block& in, const Block& /*b*/, const Block& /*c*/) {
  const Index from = in.column_step;
  const Index to = out.column_step;
  if (to == 1 && (from == 0 || from == 1)) {
    for (Index row = 0; row < rows; ++row) {
      from == 0 ? std::fill_n(row_in<T>(out, row), columns, *row_in<T>(in, row))
                : std::copy_n(row_in<T>(in, row), columns, row_in<T>(out, row));
    }
    return;
  }
  const Index strip = rows > 1 ? 16 : columns;  // so few columns that their cache lines stay put from row to row
  for (Index first = 0; first < columns; first += strip) {
    const Index last = std::min(first + strip, columns);
    for (Index row = 0; row < rows; ++row) {
      T* y = row_in<T>(out, row);
      const T* x = row_in<T>(in, row);
      for (Index i = first; i < last; ++i) y[i * to] = x[i * from];
    }
  }
}

template <class Functor>
BlockFunction plain_block_for(DType dtype, DType result) {
  using enum functors::Signature;
  if constexpr (Functor::signature == numbers) {
    return plain_block<functors::OnIntegers<Functor>, Index, Index>;
  } else if constexpr (Functor::signature == predicate) {
    return on_computed_dtype(dtype, []<class T>(T) -> BlockFunction { return plain_block<Functor, bool, T>; });
  } else if constexpr (Functor::signature == masks) {
    return plain_block<Functor, bool, std::uint8_t>;
  } else if constexpr (Functor::signature == select) {
    return on_computed_dtype(dtype,
                             []<class T>(T) -> BlockFunction { return plain_block<Functor, T, T, std::uint8_t>; });
  } else if constexpr (Functor::signature == cast) {
    return on_dtype(dtype, [&]<class From>(From) {
      return on_dtype(result, []<class To>(To) -> BlockFunction { return plain_block<Functor, To, From>; });
    });
  }
  return nullptr;
}

}  // namespace

BlockFunction plain_function(const detail::Loop::Instruction& instruction) {
  BlockFunction function = nullptr;
  functors::All::visit(instruction.functor, [&]<class Functor>(Functor) {
    function = plain_block_for<Functor>(instruction.dtype, instruction.result);
  });
  return function;
}

BlockFunction copy_function(DType dtype) {
  return on_dtype(dtype, []<class T>(T) -> BlockFunction { return copy_block<T>; });
}

}  // namespace cotan::cpu
