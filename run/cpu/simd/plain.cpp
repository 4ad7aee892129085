// Plain loops, which the compiler vectorizes, for masks, integers and casts.
#include <cotan/ops/math/dtypes.hpp>
#include <cotan/ops/math/elementwise.hpp>
#include <cotan/run/cpu/elementwise.hpp>
#include <cotan/run/cpu/simd/vector.hpp>

namespace cotan::cpu {
namespace {

/// A mask is read as bytes, since compilers do not vectorize a choice by a bool.
template <class Functor, class Out, class In, class First = In>
[[gnu::flatten]] void plain_block(Index rows, Index columns, const Block& out, const Block& a, const Block& b,
                                  const Block& c) {
  for (Index row = 0; row < rows; ++row) {
    Out* y = row_of<Out>(out, row);
    const First* first = row_of<First>(a, row);
    const In* second = row_of<In>(b, row);
    const In* third = row_of<In>(c, row);
    for (Index i = 0; i < columns; ++i) {
      if constexpr (Functor::arity == 1) y[i] = convert<Out>(Functor()(first[i]));
      if constexpr (Functor::arity == 2) y[i] = Functor()(first[i], second[i]);
      if constexpr (Functor::arity == 3) y[i] = Functor()(first[i] != 0, second[i], third[i]);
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

template <Isa>
[[gnu::flatten]] BlockFunction plain_function(const detail_::Loop::Instruction& instruction) {
  BlockFunction function = nullptr;
  functors::All::visit(instruction.functor, [&]<class Functor>(Functor) {
    function = plain_block_for<Functor>(instruction.dtype, instruction.result);
  });
  return function;
}

template BlockFunction plain_function<this_isa>(const detail_::Loop::Instruction&);

}  // namespace cotan::cpu
