#include <cmath>
#include <cotan/engine/counter.hpp>
#include <cotan/layers/initializers.hpp>
#include <cotan/run/draws.hpp>
#include <numeric>

namespace cotan::init {
namespace {

/// fan_in and fan_out.
std::pair<double, double> fans(const Type& type) {
  require(type.rank() >= 2, "this initializer needs a weight with at least two axes, not ", type);
  const auto window = static_cast<double>(element_count(type.shape.slice(2, type.rank())));
  return {window * static_cast<double>(type.shape[1]), window * static_cast<double>(type.shape[0])};
}

Initializer symmetric(double deviation) {
  return uniform(-std::numbers::sqrt3 * deviation, std::numbers::sqrt3 * deviation);
}

/// Draws with the variance `scale` / (fan_in + `out_weight` fan_out).
Initializer by_fans(Initializer (*draws)(double deviation), double scale, double out_weight) {
  return [=](const Type& type, std::uint64_t seed) {
    const auto [in, out] = fans(type);
    return draws(std::sqrt(scale / (in + out_weight * out)))(type, seed);
  };
}

/// Gram and Schmidt's method, twice over so that rounding leaves nothing of the earlier rows.
void orthonormalize(const View<double>& matrix) {
  const Index length = matrix.shape[1];
  for (Index i = 0; i < matrix.shape[0]; ++i) {
    const std::span row = matrix.subspan(i * length, length);
    for (Index j = 0; j < 2 * i; ++j) {
      const std::span earlier = matrix.subspan(j % i * length, length);
      const double overlap = std::transform_reduce(row.begin(), row.end(), earlier.begin(), 0.0);
      for (Index k = 0; k < length; ++k) row[k] -= overlap * earlier[k];
    }
    const double norm = std::sqrt(std::transform_reduce(row.begin(), row.end(), row.begin(), 0.0));
    for (double& value : row) value /= norm;
  }
}

}  // namespace

Initializer constant(double value) {
  return [=](const Type& type, std::uint64_t) { return full(type.shape, value, type.dtype); };
}

Initializer uniform(double low, double high) {
  return [=](const Type& type, std::uint64_t seed) { return rand_uniform(type.shape, low, high, seed, type.dtype); };
}

Initializer normal(double deviation) {
  return [=](const Type& type, std::uint64_t seed) {
    return generate(type, [=, stream = Stream(seed)](Index i) { return deviation * stream.normal(i); });
  };
}

Initializer for_fan_in(Index fan_in) {
  const double bound = 1 / std::sqrt(static_cast<double>(std::max<Index>(fan_in, 1)));
  return uniform(-bound, bound);
}

Initializer glorot_uniform(double gain) { return by_fans(symmetric, 2 * gain * gain, 1); }
Initializer glorot_normal(double gain) { return by_fans(normal, 2 * gain * gain, 1); }
Initializer he_uniform() { return by_fans(symmetric, 2, 0); }
Initializer he_normal() { return by_fans(normal, 2, 0); }

Initializer orthogonal(double gain) {
  return [=](const Type& type, std::uint64_t seed) {
    const auto columns = static_cast<Index>(fans(type).first);
    const Index rows = type.shape[0];
    Tensor wide = randn({std::min(rows, columns), std::max(rows, columns)}, seed, DType::f64);
    const View<double> values = wide.view<double>();
    orthonormalize(values);
    return generate(type,
                    [&](Index i) { return gain * values[rows <= columns ? i : i % columns * rows + i / columns]; });
  };
}

Initializer copy(Tensor values) {
  // NOLINTNEXTLINE(bugprone-exception-escape): as for the move of a Tensor
  return [values = std::move(values)](const Type& type, std::uint64_t) { return values.to(type.dtype); };
}

}  // namespace cotan::init
