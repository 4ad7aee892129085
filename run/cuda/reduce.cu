// Reductions over any axes, in f64. A pass says how a pack adds to the totals of its lanes, and what becomes of a
// channel's total. Where channels are few and long, several warps share each, and a second launch merges their parts.
#include <cotan/ops/math/elementwise.hpp>
#include <cotan/run/cuda/channels.cuh>
#include <cotan/run/cuda/kernels.hpp>
#include <cotan/run/cuda/warps.cuh>

namespace cotan::cuda {
namespace {

/// Unless a pass knows better, a total starts as that of nothing, and needs no closing when its thread is done.
template <class Value>
struct Plainly {
  using Total = Value;

  COTAN_SHARED Total open(Index /*element*/, Index /*channel*/) const { return {}; }
  COTAN_SHARED static Total close(Total total, double /*count*/) { return total; }
};

template <class T>
struct Sum : Plainly<double> {
  const T* x;
  T* out;

  explicit Sum(const Call& call) : x(call.in<T>(0)), out(call.out<T>()) {}

  template <std::size_t Width>
  COTAN_SHARED void add(Index element, std::array<Total, Width>& totals) const {
    const auto values = Pack<T, Width>::load(x + element);
    for (int lane = 0; lane < int{Width}; ++lane) totals[lane] += values[lane];
  }
  COTAN_SHARED static Total merge(Total a, Total b) { return a + b; }
  COTAN_SHARED void finish(Index channel, Total total) const { out[channel] = convert<T>(total); }
};

struct Largest {
  double value = -std::numeric_limits<double>::infinity();
};

template <class T>
struct Max : Plainly<Largest> {
  const T* x;
  T* out;

  explicit Max(const Call& call) : x(call.in<T>(0)), out(call.out<T>()) {}

  template <std::size_t Width>
  COTAN_SHARED void add(Index element, std::array<Total, Width>& totals) const {
    const auto values = Pack<T, Width>::load(x + element);
    for (int lane = 0; lane < int{Width}; ++lane) totals[lane] = merge(totals[lane], {values[lane]});
  }
  COTAN_SHARED static Total merge(Total a, Total b) { return {functors::Maximum()(a.value, b.value)}; }
  COTAN_SHARED void finish(Index channel, Total total) const { out[channel] = convert<T>(total.value); }
};

/// A thread sums deviations from its first element. Closed, a total has the count, the mean, and the squares about it.
template <class T>
struct Moments {
  struct Total {
    double first = 0;
    double centre = 0;
    double squares = 0;
  };

  const T* x;
  double* mean;
  double* variance;

  explicit Moments(const Call& call) : x(call.in<T>(0)), mean(call.out<double>(0)), variance(call.out<double>(1)) {}

  COTAN_SHARED Total open(Index element, Index /*channel*/) const { return {0, convert<double>(x[element]), 0}; }

  template <std::size_t Width>
  COTAN_SHARED void add(Index element, std::array<Total, Width>& totals) const {
    const auto values = Pack<T, Width>::load(x + element);
    for (int lane = 0; lane < int{Width}; ++lane) {
      const double deviation = values[lane] - totals[lane].centre;
      totals[lane].first += deviation;
      totals[lane].squares += deviation * deviation;
    }
  }

  COTAN_SHARED static Total close(Total total, double count) {
    const double move = total.first / count;
    return {count, total.centre + move, total.squares - total.first * move};
  }

  /// Chan's rule.
  COTAN_SHARED static Total merge(Total a, Total b) {
    if (a.first == 0 || b.first == 0) return a.first == 0 ? b : a;
    const double gap = b.centre - a.centre;
    const double move = gap * (b.first / (a.first + b.first));
    return {a.first + b.first, a.centre + move, a.squares + b.squares + move * (gap * a.first)};
  }

  COTAN_SHARED void finish(Index channel, Total total) const {
    mean[channel] = total.centre;
    variance[channel] = total.squares <= 0 ? 0 : total.squares / total.first;  // keeps NaN
  }
};

template <class T>
struct Sums {
  struct Total {
    double g = 0;
    double gx = 0;
    double centre = 0;
  };

  const T* g;
  const T* x;
  const double* centres;
  double* g_sum;
  double* gx_sum;

  explicit Sums(const Call& call)
      : g(call.in<T>(0)),
        x(call.in<T>(1)),
        centres(call.in<double>(2)),
        g_sum(call.out<double>(0)),
        gx_sum(call.out<double>(1)) {}

  COTAN_SHARED Total open(Index /*element*/, Index channel) const { return {0, 0, centres[channel]}; }

  template <std::size_t Width>
  COTAN_SHARED void add(Index element, std::array<Total, Width>& totals) const {
    const auto gradients = Pack<T, Width>::load(g + element);
    const auto values = Pack<T, Width>::load(x + element);
    for (int lane = 0; lane < int{Width}; ++lane) {
      totals[lane].g += gradients[lane];
      totals[lane].gx += gradients[lane] * (values[lane] - totals[lane].centre);
    }
  }

  COTAN_SHARED static Total close(Total total, double /*count*/) { return total; }
  COTAN_SHARED static Total merge(Total a, Total b) { return {a.g + b.g, a.gx + b.gx}; }

  COTAN_SHARED void finish(Index channel, Total total) const {
    g_sum[channel] = total.g;
    gx_sum[channel] = total.gx;
  }
};

/// A *column* is what one pack covers: a channel, or with channels last as many as it has lanes.
struct Geometry {
  Geometry(const Channels& given, int width)
      : channels(given),
        columns(channels.are_last() ? channels.count / width : channels.count),
        packs(channels.are_last() ? channels.elements : channels.elements / width) {
    constexpr Index busy_warps = 8192;  // as many as the largest GPUs run at once
    constexpr Index worthwhile_packs = Index{16} * warp_size;
    parts = std::max<Index>(1, std::min(packs / worthwhile_packs, busy_warps / std::max<Index>(columns, 1)));
  }

  Channels channels;
  Divisor columns;
  Index packs;  // in a column
  Index parts;  // warps to a column
};

template <class Reduction, int Width>
struct ReduceColumns {
  using Totals = std::array<typename Reduction::Total, Width>;

  Reduction pass;
  Geometry geometry;
  typename Reduction::Total* partial;  // [channels, parts]

  COTAN_SHARED Totals gather(Index warp, int member) const {
    const Channels& channels = geometry.channels;
    const int across = channels.are_last() ? 1 : 0;
    const Index channel = warp % geometry.columns * (across == 1 ? Width : 1);
    const Index along = across == 1 ? 1 : Width;
    const Index start = channels.start(channel);
    Totals totals{};
    Index pack = warp / geometry.columns * warp_size + member;
    if (pack >= geometry.packs) return totals;
    for (int lane = 0; lane < Width; ++lane)
      totals[lane] = pass.open(start + channels.offset(pack * along) + lane, channel + Index{lane} * across);
    double count = 0;
    for (; pack < geometry.packs; pack += geometry.parts * warp_size, ++count)
      pass.add(start + channels.offset(pack * along), totals);
    for (int lane = 0; lane < Width; ++lane) totals[lane] = Reduction::close(totals[lane], count);
    return totals;
  }

  COTAN_SHARED static Totals merge(Totals a, const Totals& b) {
    for (int lane = 0; lane < Width; ++lane) a[lane] = Reduction::merge(a[lane], b[lane]);
    return a;
  }

  COTAN_SHARED void finish(Index warp, Totals totals) const {
    const Index column = warp % geometry.columns;
    if (geometry.channels.are_last()) {
      for (int lane = 0; lane < Width; ++lane) put(column * Width + lane, warp / geometry.columns, totals[lane]);
    } else {
      for (int lane = 1; lane < Width; ++lane) totals[0] = Reduction::merge(totals[0], totals[lane]);
      put(column, warp / geometry.columns, totals[0]);
    }
  }

  COTAN_SHARED void put(Index channel, Index part, const typename Reduction::Total& total) const {
    if (geometry.parts == 1) return pass.finish(channel, total);
    partial[channel * geometry.parts + part] = total;
  }
};

template <class Reduction>
struct MergeParts {
  using Total = typename Reduction::Total;

  Reduction pass;
  Index parts;
  const Total* partial;

  COTAN_SHARED Total gather(Index channel, int member) const {
    Total total{};
    for (Index part = member; part < parts; part += warp_size) total = merge(total, partial[channel * parts + part]);
    return total;
  }
  COTAN_SHARED static Total merge(Total a, Total b) { return Reduction::merge(a, b); }
  COTAN_SHARED void finish(Index channel, Total total) const { pass.finish(channel, total); }
};

template <template <class> class Reduction>
Kernel reduction(Preparation& node) {
  const Channels channels(node.inputs[0].shape, node.outputs[0].shape);
  return channels.on_pack(
      node.inputs[0].dtype, [&]<class T, int Width>(T, std::integral_constant<int, Width>) -> Kernel {
        using Total = typename Reduction<T>::Total;
        const Geometry geometry(channels, Width);
        const Index scratch = node.reserve<Total>(geometry.parts > 1 ? channels.count * geometry.parts : 0);
        return [geometry, scratch](const Call& call) {
          const Reduction<T> pass(call);
          auto* partial = call.scratch<Total>(scratch);
          for_each_warp(*call.queue, geometry.columns * geometry.parts, geometry.channels.are_last(),
                        ReduceColumns<Reduction<T>, Width>{pass, geometry, partial});
          if (geometry.parts > 1)
            for_each_warp(*call.queue, geometry.channels.count, false,
                          MergeParts<Reduction<T>>{pass, geometry.parts, partial});
        };
      });
}

}  // namespace

Kernel prepare_sum(Preparation& node) { return reduction<Sum>(node); }
Kernel prepare_max(Preparation& node) { return reduction<Max>(node); }
Kernel prepare_moments(Preparation& node) { return reduction<Moments>(node); }
Kernel prepare_sums(Preparation& node) { return reduction<Sums>(node); }

}  // namespace cotan::cuda
