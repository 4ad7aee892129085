#include <cmath>
#include <cotan/ops/norm/passes.hpp>
#include <cotan/run/program.hpp>
#include <cotan/train/scaler.hpp>

namespace cotan {
namespace {

template <class Function>
Tensor convert_features(const Scaler& scaler, const Tensor& samples, DType dtype, const Function& function) {
  const Index width = std::ssize(scaler.mean);
  require(scaler.deviation.size() == scaler.mean.size() && samples.rank() > 0 &&
              element_count(samples.shape().slice(1, samples.rank())) == width,
          "the scaler is for ", width, " features, not for ", samples.type());
  return on_dtype(samples.dtype(), [&]<class T>(T) {
    return generate({dtype, samples.shape()}, [&, values = samples.view<T>()](Index i) {
      return function(convert<double>(values[i]), scaler.mean[i % width], scaler.deviation[i % width]);
    });
  });
}

}  // namespace

Scaler Scaler::fit(const Tensor& samples) {
  require(samples.rank() > 0 && samples.shape()[0] > 0, "a scaler needs at least one sample, not ", samples.type());
  const auto [mean, variance] =
      detail_::moments(Graph().constant(samples.to(DType::f64)), reduced_shape(samples.shape(), {0}));
  const std::vector<Tensor> moments = evaluate_all({mean, variance}, {}, {.device = {.threads = 1}});
  Scaler scaler{moments[0].to_vector(), moments[1].to_vector()};
  for (std::size_t i = 0; i < scaler.mean.size(); ++i) {
    double& deviation = scaler.deviation[i];
    require(std::isfinite(deviation), "feature ", i, " has no finite variance");
    deviation =
        std::sqrt(deviation) > 1e-15 * std::abs(scaler.mean[i]) ? std::sqrt(deviation) : 1;  // or it is mere rounding
  }
  return scaler;
}

Tensor Scaler::transform(const Tensor& samples, DType dtype) const {
  return convert_features(*this, samples, dtype,
                          [](double x, double centre, double unit) { return (x - centre) / unit; });
}

Tensor Scaler::inverse(const Tensor& scaled, DType dtype) const {
  return convert_features(*this, scaled, dtype, [](double x, double centre, double unit) { return x * unit + centre; });
}

}  // namespace cotan
