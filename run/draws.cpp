#include <cotan/run/cpu/random.hpp>
#include <cotan/run/draws.hpp>

namespace cotan {

Tensor randn(const Shape& shape, std::uint64_t seed, DType dtype) {
  Tensor tensor(Type{dtype, shape});
  cpu::draw_range(detail_::Normal(), Stream(seed), {}, Device{.threads = 1}.isa, dtype, tensor.data(), 0,
                  tensor.size());
  return tensor;
}

Tensor rand_uniform(const Shape& shape, double low, double high, std::uint64_t seed, DType dtype) {
  return generate({dtype, shape},
                  [=, stream = Stream(seed)](Index i) { return low + (high - low) * stream.uniform(i); });
}

Tensor rand_integers(const Shape& shape, Index bound, std::uint64_t seed) {
  require(bound > 0, "rand_integers: the bound must be positive, not ", bound);
  return generate({DType::i64, shape}, [=, stream = Stream(seed)](Index i) { return stream.below(bound, i); });
}

}  // namespace cotan
