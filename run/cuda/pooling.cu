// Pooling on channels-last images. A thread computes one element of the result, also in a gradient, so nothing is added
// from two sides.
#include <cmath>
#include <cotan/engine/launch.cuh>
#include <cotan/run/cuda/kernels.hpp>
#include <cotan/run/cuda/slide.cuh>

namespace cotan::cuda {
namespace {

using detail_::Pool;

template <class T>
struct Pooling {
  Slide slide;
  Divisor channels;
  Pool pool;
  bool scatter;
  const T* x;
  const T* from;
  T* to;

  /// Of a window's maxima the first wins, and NaN beats every number. `image` points at one channel.
  COTAN_SHARED Index winner(const T* image, Index pixel) const {
    Index best = -1;
    T largest = 0;
    slide.for_each_source(pixel, [&](Index, Index source) {
      const T value = image[source * channels];
      if (best >= 0 && (value <= largest || std::isnan(largest))) return;
      best = source;
      largest = value;
    });
    return best;
  }

  COTAN_SHARED T weight(Index pixel) const {
    return 1 / static_cast<T>(slide.count(pixel, pool == Pool::average_with_padding));
  }

  COTAN_SHARED void operator()(Index i) const {
    const Divisor& pixels = scatter ? slide.inputs : slide.outputs;
    const Index pixel = i / channels % pixels;
    const Index large = i / channels / pixels * slide.inputs * channels + i % channels;
    const Index small = i / channels / pixels * slide.outputs * channels + i % channels;
    T sum = 0;
    if (scatter) {
      slide.for_each_target(pixel, [&](Index, Index target) {
        const T value = from[small + target * channels];
        if (pool != Pool::max) sum += value * weight(target);
        if (pool == Pool::max && winner(x + large, target) == pixel) sum += value;
      });
    } else if (pool == Pool::max) {
      const Index best = winner(x + large, pixel);  // a dilated window may miss the image
      sum = best < 0 ? -std::numeric_limits<T>::infinity() : from[large + best * channels];
    } else {
      slide.for_each_source(pixel, [&](Index, Index source) { sum += from[large + source * channels]; });
      sum *= weight(pixel);
    }
    to[i] = sum;
  }
};

}  // namespace

Kernel prepare_pooling(const Preparation& node, const detail_::Window& window, Pool pool, bool scatter) {
  return on_float(node.outputs[0].dtype, [&]<class T>(T) -> Kernel {
    return [=, slide = Slide(window), result = node.outputs[0], last = std::ssize(node.inputs) - 1](const Call& call) {
      for_each(*call.queue, result.size(),
               Pooling<T>{slide, result.shape.back(), pool, scatter, call.in<T>(0), call.in<T>(last), call.out<T>()});
    };
  });
}

}  // namespace cotan::cuda
