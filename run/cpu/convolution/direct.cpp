// A convolution is a matrix product whose a has a row for each window. That matrix is never built: two tables give its
// elements' places in the band. With the tables swapped, the same product is the gradient of the weights.
#include <cotan/engine/detail/shapes.hpp>
#include <cotan/ops/math/elementwise.hpp>
#include <cotan/run/cpu/convolution/convolver.hpp>
#include <cotan/run/cpu/elementwise.hpp>
#include <map>

namespace cotan::cpu {
namespace {

/// Enough for the weights to serve many rows, and few enough for the band to stay in the cache.
Index windows_in_a_band(const ConvolutionSizes& sizes) {
  return std::max<Index>(128, (Index{1} << 14) / std::max(sizes.inputs, sizes.outputs));
}

template <class T>
class DirectConvolver final : public Convolver<T> {
 public:
  DirectConvolver(const ConvolutionSizes& sizes, Isa isa, Index parts)
      : Convolver<T>(
            {slides_of(sizes), source_channels(sizes), result_channels(sizes), windows_in_a_band(sizes), parts}),
        // A depthwise convolution is one product, whose columns each have their own channel of the source.
        depthwise_(sizes.groups > 1 && sizes.groups == sizes.inputs && sizes.groups == sizes.outputs),
        groups_(depthwise_ ? 1 : sizes.groups),
        tap_depth_(source_channels(sizes) / sizes.groups),
        depth_(element_count(sizes.window.kernel) * tap_depth_),
        columns_(result_channels(sizes) / groups_),
        layout_(columns_, isa, sizeof(T)),
        gemm_(on_isa(isa, [&](auto known) { return gathering_gemm<known, T>(depthwise_); })),
        pack_(on_isa(isa, [](auto known) { return &cpu::pack<known, T>; })),
        transpose_(copy_function(dtype_of<T>(), isa)) {
    const Index filter = element_count(sizes.window.kernel) * (sizes.inputs / sizes.groups);
    tap_weights_ =
        sizes.unknown == Unknown::x && !depthwise_ ? Strided<T>{nullptr, filter, 1} : Strided<T>{nullptr, 1, filter};
    group_weights_ = sizes.outputs / sizes.groups * filter;
    find_phases(sizes);
    this->panels = groups_ * layout_.count;
    this->packed_size = this->panels * depth_ * layout_.across;
    if (sizes.unknown == Unknown::w) this->scratch_size = panel_size<T> + groups_ * depth_ * columns_;
  }

  void pack(Index panel, const T* w, T* packed) const override {
    const Index column = panel % layout_.count * layout_.across;
    w += panel / layout_.count * group_weights_ + column * tap_weights_.column_step;
    packed += panel * depth_ * layout_.across;
    for (const Index tap : taps_) {
      pack_({w + tap, tap_weights_.row_step, tap_weights_.column_step}, tap_depth_,
            std::min(layout_.across, columns_ - column), packed, layout_.across);
      packed += tap_depth_ * layout_.across;
    }
  }

  void convolve(const Bands::Band& band, const T* padded, const T* packed, Result<T> result, T* /*scratch*/) const override {
    if (has_gaps_) fill_with_bias(result, band.last - band.first);
    for (const Phase& phase : phases_) {
      const Index rows = phase.windows_in(band);
      for (Index group = 0; group < groups_ && rows > 0; ++group) {
        const T* weights = packed + (group * layout_.count * depth_ + phase.first) * layout_.across;
        gemm_({.rows = rows,
               .columns = columns_,
               .depth = phase.depth,
               .a = {padded + group * tap_depth_, 0, 0},
               .b = {weights, layout_.across, depth_},
               .c = result.data + group * columns_,
               .c_row_step = 0,
               .packed = true,
               .offsets = {phase.windows.data(), &elements_[phase.first], phase.results.data()},
               .bias = result.bias != nullptr ? result.bias + group * columns_ : nullptr,
               .rectified = result.rectified},
              nullptr);
      }
    }
  }

  void gather(const Bands::Band& band, const T* padded, const T* y, bool is_first, T* scratch) const override {
    for (Index group = 0; group < groups_; ++group) {
      gemm_({.rows = depth_,
             .columns = columns_,
             .depth = phases_[0].windows_in(band),
             .a = {padded + group * tap_depth_, 0, 0},
             .b = {y + group * columns_, groups_ * columns_, 1},
             .c = scratch + panel_size<T> + group * depth_ * columns_,
             .c_row_step = columns_,
             .accumulate = !is_first,
             .offsets = {elements_.data(), phases_[0].windows.data(), nullptr}},
            scratch);
    }
  }

  bool finish(T* scratch, T* w) const override {
    constexpr Index bytes = sizeof(T);
    for (Index first = 0; first < groups_ * depth_ * columns_; first += depth_ * columns_) {
      const Block sums{reinterpret_cast<std::byte*>(scratch + panel_size<T> + first), bytes, columns_};
      transpose_(columns_, depth_, {reinterpret_cast<std::byte*>(w + first), depth_ * bytes, 1}, sums, sums, sums);
    }
    return true;
  }

 private:
  /// The pixels of the result that the same taps add to. Only a strided convolution's input gradient has several.
  struct Phase {
    Index first, depth;  // in `elements_`
    Index rows;          // of an image
    Index windows_in_a_row = 1;
    std::vector<Index> windows{0}, results{0};  // of a full band

    Index windows_in(const Bands::Band& band) const {
      return band.images * std::min(band.rows, rows - band.row) * windows_in_a_row;
    }
  };

  struct Tap {
    Index number, place;
  };

  void fill_with_bias(Result<T> result, Index size) const {
    const Index channels = groups_ * columns_;
    for (Index i = 0; i < channels; ++i) {
      const T sum = result.bias != nullptr ? 0 + result.bias[i] : 0;
      result.data[i] = result.rectified ? functors::Relu()(sum) : sum;
    }
    for (Index done = channels; done < size; done *= 2)
      std::copy_n(result.data, std::min(done, size - done), result.data + done);
  }

  void find_phases(const ConvolutionSizes& sizes) {
    const std::vector<Bands::Axis>& axes = this->bands.axes();
    const Shape kernel = prepended(1, sizes.window.kernel);
    std::map<std::vector<Index>, std::vector<Tap>> by_phase;
    for (Index tap = 0; tap < element_count(kernel); ++tap) {
      const Dims position = unravel(tap, kernel);
      std::vector<Index> phase(axes.size());
      Index place = 0;
      for (int axis = 0; axis < kernel.size(); ++axis) {
        phase[axis] = axes[axis].phases[position[axis]];
        place += axes[axis].places[position[axis]];
      }
      by_phase[phase].push_back({tap, place});
    }

    Index covered = 0;
    for (const auto& [phase, taps] : by_phase) {
      covered += add_phase(phase, std::ssize(taps) * tap_depth_);
      for (const auto [number, place] : taps) {
        taps_.push_back(number * (sizes.inputs / sizes.groups));
        for (Index channel = 0; channel < tap_depth_; ++channel) elements_.push_back(place + channel);
      }
    }
    has_gaps_ = covered * result_channels(sizes) < sizes.batch * axes[0].result_pitch;
  }

  /// Returns how many pixels it has.
  Index add_phase(const std::vector<Index>& phases, Index depth) {
    const std::vector<Bands::Axis>& axes = this->bands.axes();
    Phase& phase = phases_.emplace_back(Phase{std::ssize(elements_), depth, axes[1].windows(phases[1])});
    for (std::size_t i = 0; i < axes.size(); ++i) {
      const Bands::Axis& axis = axes[i];
      const Index count = std::min(axis.extent, axis.windows(phases[i]));
      if (i > 1) phase.windows_in_a_row *= count;
      phase.windows = outer_sum(phase.windows, 0, axis.window_pitch, count);
      phase.results = outer_sum(phase.results, phases[i] * axis.result_pitch, axis.scale * axis.result_pitch, count);
    }
    return axes[0].result * phase.rows * phase.windows_in_a_row;
  }

  /// Each of `starts` plus each of `count` evenly spaced numbers.
  static std::vector<Index> outer_sum(const std::vector<Index>& starts, Index first, Index step, Index count) {
    std::vector<Index> sums(starts.size() * count);
    for (Index i = 0; i < std::ssize(sums); ++i) sums[i] = starts[i / count] + first + i % count * step;
    return sums;
  }

  bool depthwise_;
  Index groups_;
  Index tap_depth_, depth_, columns_;  // of a group's product
  Panels layout_;
  Gemm<T> gemm_;
  void (*pack_)(Strided<T>, Index, Index, T*, Index);
  BlockFunction transpose_;

  Strided<T> tap_weights_;  // one tap's rows of b, in w
  Index group_weights_;
  std::vector<Index> taps_;      // where each starts in w, phase by phase
  std::vector<Index> elements_;  // of a window, in the same order
  std::vector<Phase> phases_;
  bool has_gaps_ = false;  // pixels of x that no window covers
};

}  // namespace

template <class T>
std::unique_ptr<Convolver<T>> direct_convolver(const ConvolutionSizes& sizes, Isa isa, Index parts) {
  return std::make_unique<DirectConvolver<T>>(sizes, isa, parts);
}

template std::unique_ptr<Convolver<float>> direct_convolver(const ConvolutionSizes&, Isa, Index);
template std::unique_ptr<Convolver<double>> direct_convolver(const ConvolutionSizes&, Isa, Index);

}  // namespace cotan::cpu
