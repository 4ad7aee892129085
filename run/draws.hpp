// Tensors of random numbers.
#pragma once

#include <cotan/engine/tensor.hpp>

namespace cotan {

/// Seeded draws: standard normal, uniform from `low` to `high`, and i64 in [0, bound).
Tensor randn(const Shape& shape, std::uint64_t seed, DType dtype = DType::f32);
Tensor rand_uniform(const Shape& shape, double low, double high, std::uint64_t seed, DType dtype = DType::f32);
Tensor rand_integers(const Shape& shape, Index bound, std::uint64_t seed);

}  // namespace cotan
