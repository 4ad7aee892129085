// Like `on_dtype`, for kernels that serve only some dtypes.
#pragma once

#include <cotan/engine/type.hpp>

namespace cotan {

/// All but the 16-bit formats, which the compiler widens.
template <class Function>
auto on_computed_dtype(DType dtype, const Function& function) {
  if (dtype == DType::i64) return function(std::int64_t{});
  return dtype == DType::boolean ? function(bool{}) : on_float(dtype, function);
}

/// The four floating-point formats.
template <class Function>
auto on_storage(DType dtype, const Function& function) {
  if (dtype == DType::f16) return function(Half{});
  return dtype == DType::bf16 ? function(BFloat16{}) : on_float(dtype, function);
}

}  // namespace cotan
