#include <cotan/ops/math/elementwise.hpp>
#include <cotan/run/cpu/pooling.hpp>
#include <cotan/run/cpu/simd/vector.hpp>

namespace cotan::cpu {
namespace {

/// Calls `body(pixel, element, lanes, each_tap)` for each vector of the pooled image. `each_tap(visit)` then calls
/// `visit(element)` for the same channels at each real pixel of the window.
template <class T>
void for_each_window(const PoolImage<T>& image, const auto& body) {
  for (Index pixel = 0; pixel < image.outputs; ++pixel) {
    const std::int32_t* taps = image.patterns + image.places[pixel].pattern;
    const Index origin = image.places[pixel].origin;
    sweep<T>(0, image.channels, [&](Index channel, auto lanes) {
      body(pixel, pixel * image.channels + channel, lanes, [&](const auto& visit) {
        for (Index i = 0; i < image.window_size; ++i) {
          if (taps[i] >= 0) visit((origin + taps[i]) * image.channels + channel);
        }
      });
    });
  }
}

template <class T>
void scatter_to(const PoolImage<T>& image, Index element, auto lanes, Vector<T> term) {
  lanes.store(image.to + element, (image.is_partition ? Vector<T>(0) : lanes.load(image.to + element)) + term);
}

/// Of a window's maxima the first wins, and NaN beats every number. Returns `payload(element)` of the winner.
template <class T>
Vector<T> at_maximum(const T* x, auto lanes, const auto& each_tap, const auto& payload) {
  constexpr T lowest = -std::numeric_limits<T>::infinity();
  Vector<T> best(lowest);
  Vector<T> result(lowest);
  bool first = true;
  each_tap([&](Index element) {
    const Vector<T> value = lanes.load(x + element);
    const auto wins = (value > best) | (isnan(value) & !isnan(best));
    best = select(wins, value, best);
    result = first ? payload(element) : select(wins, payload(element), result);
    first = false;
  });
  return result;
}

template <class T>
[[gnu::flatten]] void gather_max(const PoolImage<T> image) {
  if (image.from == image.x) {  // as everywhere but in a second derivative
    return for_each_window(image, [&](Index, Index out, auto lanes, const auto& each_tap) {
      Vector<T> best(-std::numeric_limits<T>::infinity());
      Vector<T> lost(0);  // apart from `best`, so that neither waits for the other
      each_tap([&](Index element) {
        const Vector<T> value = lanes.load(image.x + element);
        best = xsimd::max(value, best);
        lost = select(isnan(value), value, lost);
      });
      lanes.store(image.to + out, select(isnan(lost), lost, best));
    });
  }
  for_each_window(image, [&](Index, Index out, auto lanes, const auto& each_tap) {
    lanes.store(image.to + out,
                at_maximum(image.x, lanes, each_tap, [&](Index element) { return lanes.load(image.from + element); }));
  });
}

template <class T>
[[gnu::flatten]] void scatter_max(const PoolImage<T> image) {
  using V = Vector<T>;
  for_each_window(image, [&](Index, Index out, auto lanes, const auto& each_tap) {
    V position(0);  // exact in f32 too, as a window has fewer than 2^24 pixels
    const V winner = at_maximum(image.x, lanes, each_tap, [&](Index) { return position += V(1); });
    const V value = lanes.load(image.from + out);
    position = V(0);
    each_tap([&](Index element) {
      position += V(1);
      scatter_to(image, element, lanes, select(position == winner, value, V(0)));
    });
  });
}

template <class T>
[[gnu::flatten]] void gather_average(const PoolImage<T> image) {
  for_each_window(image, [&](Index pixel, Index out, auto lanes, const auto& each_tap) {
    Vector<T> sum(0);
    each_tap([&](Index element) { sum += lanes.load(image.from + element); });
    lanes.store(image.to + out, sum * Vector<T>(image.weights[pixel]));
  });
}

template <class T>
[[gnu::flatten]] void scatter_average(const PoolImage<T> image) {
  for_each_window(image, [&](Index pixel, Index out, auto lanes, const auto& each_tap) {
    const Vector<T> share = lanes.load(image.from + out) * Vector<T>(image.weights[pixel]);
    each_tap([&](Index element) { scatter_to(image, element, lanes, share); });
  });
}

}  // namespace

template <Isa, class T>
PoolKernels<T> pool_kernels() {
  return {gather_max<T>, scatter_max<T>, gather_average<T>, scatter_average<T>};
}

template PoolKernels<float> pool_kernels<this_isa, float>();
template PoolKernels<double> pool_kernels<this_isa, double>();

}  // namespace cotan::cpu
