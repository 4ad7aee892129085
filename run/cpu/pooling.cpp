#include <cotan/run/cpu/pooling.hpp>

namespace cotan::cpu {
namespace {

/// For each window, one over the count of the taps that its average counts.
template <class T>
std::vector<T> average_weights(const detail_::Taps& taps, Index window_size, Pool pool) {
  const std::int32_t lowest_counted = pool == Pool::average_with_padding ? detail_::Taps::in_padding : 0;
  std::vector<Index> counts;  // of each pattern
  for (auto first = taps.patterns.begin(); first != taps.patterns.end(); first += window_size)
    counts.push_back(
        std::count_if(first, first + window_size, [&](std::int32_t tap) { return tap >= lowest_counted; }));
  std::vector<T> weights;
  weights.reserve(taps.places.size());
  for (const detail_::Taps::Place place : taps.places)
    weights.push_back(1 / static_cast<T>(counts[place.pattern / window_size]));
  return weights;
}

bool is_partition_of_image(const detail_::Window& window) {
  for (int axis = 0; axis < window.input.size(); ++axis) {
    if (window.stride[axis] != window.kernel[axis] || window.dilation[axis] != 1 || window.before[axis] != 0 ||
        window.output[axis] * window.stride[axis] != window.input[axis])
      return false;
  }
  return true;
}

template <class T>
auto pool_function(Isa isa, Pool pool, bool scatter) {
  const PoolKernels<T> kernels = on_isa(isa, [](auto known) { return pool_kernels<known, T>(); });
  if (pool == Pool::max) return scatter ? kernels.scatter_max : kernels.gather_max;
  return scatter ? kernels.scatter_average : kernels.gather_average;
}

}  // namespace

Kernel prepare_pooling(Preparation& node, const detail_::Window& window, Pool pool, bool scatter) {
  const Index batch = node.outputs[0].shape[0];
  const Index channels = node.outputs[0].shape.back();
  const Index outputs = element_count(window.output);
  const Index window_size = element_count(window.kernel);
  const Index large = element_count(window.input) * channels;
  const Index from_size = scatter ? outputs * channels : large;
  const Index to_size = scatter ? large : outputs * channels;
  const Index x_size = pool == Pool::max ? large : 0;
  const detail_::Taps taps(window);
  const Split split(batch, batch * large / elements_per_thread, node.device);
  const bool is_partition = is_partition_of_image(window);
  const bool adds = scatter && !is_partition;
  // The gradient of the maximum can take the place of x. Where windows overlap, each image is set aside first.
  node.in_place = pool == Pool::max && scatter && (is_partition || batch >= 4 * split.parts()) ? 1 : 0;
  const Index set_aside = adds ? node.in_place * split.parts() * large : 0;

  return on_float(node.outputs[0].dtype, [&]<class T>(T) -> Kernel {
    return [=, weights = average_weights<T>(taps, window_size, pool),
            function = pool_function<T>(node.device.isa, pool, scatter), from = std::ssize(node.inputs) - 1,
            aside = node.reserve<T>(set_aside)](const Call& call) {
      split.run([&](Index first, Index last, Index part) {
        for (Index image = first; image < last; ++image) {
          T* to = call.out<T>() + image * to_size;
          const T* x = call.in<T>(0) + image * x_size;
          if (adds && x == to && x_size > 0) x = std::copy_n(x, large, call.scratch<T>(aside) + part * large) - large;
          if (adds) std::fill_n(to, to_size, T{0});
          function({channels, outputs, window_size, is_partition, taps.places.data(), taps.patterns.data(),
                    weights.data(), x, call.in<T>(from) + image * from_size, to});
        }
      });
    };
  });
}

}  // namespace cotan::cpu
