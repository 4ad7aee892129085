// With few channels in a group of the result, the direct method leaves most lanes idle. Here the lanes hold
// neighbouring windows instead. A band is transposed into planes, in which such windows are neighbours in memory, and
// goes through the same product, in which each weight fills a vector.
#include <cmath>
#include <cotan/run/cpu/convolution/convolver.hpp>
#include <cotan/run/cpu/convolution/windows.hpp>
#include <numeric>

namespace cotan::cpu {
namespace {

template <class T>
class PlanarConvolver final : public Convolver<T> {
 public:
  PlanarConvolver(const ConvolutionSizes& sizes, Isa isa, Index parts)
      : Convolver<T>(bands_for_products(sizes, source_channels(sizes), parts)),
        tables_(sizes, this->bands),
        lanes_(vector_bytes(isa) / Index{sizeof(T)}),
        groups_(sizes.groups),
        tap_depth_(source_channels(sizes) / groups_),
        depth_(std::ssize(tables_.elements)),
        columns_(result_channels(sizes) / groups_),
        layout_(columns_ * lanes_, isa, sizeof(T)),
        planes_(this->bands.axes().back().window_pitch),
        // An odd count of vectors, so that the planes do not meet in the same sets of the cache.
        plane_pitch_(detail_::round_up(this->bands.size() / planes_ + lanes_, lanes_) | lanes_),
        pixel_step_(this->bands.axes().back().scale * groups_ * columns_),
        weights_(sizes),
        gemm_(on_isa(isa, [](auto known) { return gathering_gemm<known, T>(Reading::planar); })),
        copy_(copy_function(dtype_of<T>(), isa)) {
    for (const Index element : tables_.elements)
      elements_.push_back(element % planes_ * plane_pitch_ + element / planes_);
    Index most_vectors = 0;
    for (const Phase& phase : tables_.phases)
      most_vectors = std::max(most_vectors, std::ssize(vectors_.emplace_back(vectors_of(phase)).starts));
    this->panels = groups_ * layout_.count;
    this->packed_size = this->panels * depth_ * layout_.across;
    of_results_ = planes_ * plane_pitch_;
    of_panel_ = of_results_ + most_vectors * vector_pitch();
    of_sums_ = of_panel_ + panel_size<T>;
    this->scratch_size = sizes.unknown == Unknown::w ? of_sums_ + depth_ * vector_pitch() : of_panel_;
  }

  void pack(Index panel, const T* w, T* packed) const override {
    const Index first = panel % layout_.count * layout_.across / lanes_;
    w += panel / layout_.count * weights_.group_step + first * weights_.column_step;
    packed += panel * depth_ * layout_.across;
    for (const Index tap : tables_.taps) {
      for (Index k = 0; k < tap_depth_; ++k, packed += layout_.across) {
        copy(std::min(layout_.across / lanes_, columns_ - first), lanes_, {packed, lanes_, 1},
             {w + tap + k * weights_.row_step, weights_.column_step, 0});
      }
    }
  }

  void convolve(const Bands::Band& band, const T* padded, const T* packed, Result<T> result,
                T* scratch) const override {
    if (tables_.has_gaps) std::fill_n(result.data, band.last - band.first, T{0});
    to_planes(band, padded, scratch);
    for (std::size_t i = 0; i < vectors_.size(); ++i) {
      const Phase& phase = tables_.phases[i];
      const Index rows = vectors_[i].count_for(phase.windows_in(band));
      for (Index group = 0; group < groups_ && rows > 0; ++group) {
        gemm_({.rows = rows,
               .columns = columns_ * lanes_,
               .depth = phase.depth,
               .a = {scratch + group * tap_depth_ * plane_pitch_, 0, 0},
               .b = {packed + (group * layout_.count * depth_ + phase.first) * layout_.across, layout_.across, depth_},
               .c = scratch + of_results_ + group * columns_ * lanes_,
               .c_row_step = vector_pitch(),
               .packed = true,
               .offsets = {vectors_[i].starts.data(), &elements_[phase.first], nullptr}},
              nullptr);
      }
      for_each_run(i, band, [&](Index count, Index in_result, Index in_vectors) {
        copy(count, groups_ * columns_, {result.data + in_result, pixel_step_, 1}, {scratch + in_vectors, 1, lanes_});
      });
    }
  }

  // Each weight has a sum in each lane. In a lane without a window, the gradient of y is 0.
  void gather(const Bands::Band& band, const T* padded, const T* y, bool is_first, T* scratch) const override {
    const Index vectors = vectors_[0].count_for(tables_.phases[0].windows_in(band));
    to_planes(band, padded, scratch);
    std::fill_n(scratch + of_results_, vectors * vector_pitch(), T{0});
    for_each_run(0, band, [&](Index count, Index in_result, Index in_vectors) {
      copy(groups_ * columns_, count, {scratch + in_vectors, lanes_, 1}, {y + in_result, 1, pixel_step_});
    });
    for (Index group = 0; group < groups_; ++group) {
      gemm_({.rows = depth_,
             .columns = columns_ * lanes_,
             .depth = vectors,
             .a = {scratch + group * tap_depth_ * plane_pitch_, 0, 0},
             .b = {scratch + of_results_ + group * columns_ * lanes_, vector_pitch(), 1},
             .c = scratch + of_sums_ + group * columns_ * lanes_,
             .c_row_step = vector_pitch(),
             .accumulate = !is_first,
             .offsets = {elements_.data(), vectors_[0].starts.data(), nullptr}},
            scratch + of_panel_);
    }
  }

  // Such a 0 times an infinite x gives a NaN that does not belong there.
  bool finish(T* scratch, T* w) const override {
    bool is_sound = true;
    for (Index k = 0; k < depth_; ++k) {
      for (Index filter = 0; filter < groups_ * columns_; ++filter) {
        const T* sums = scratch + of_sums_ + k * vector_pitch() + filter * lanes_;
        w[filter * depth_ + k] = std::reduce(sums, sums + lanes_);
        is_sound = is_sound && !std::isnan(w[filter * depth_ + k]);
      }
    }
    return is_sound;
  }

 private:
  /// Windows in neighbouring lanes of a vector, whose pixels are evenly spaced in the result.
  struct Run {
    Index window, count;
    Index vector, lane;
  };

  /// The vectors that cover the windows of a phase. One may reach over the padding, into the next row.
  struct Vectors {
    std::vector<Index> starts;  // in a plane
    std::vector<Run> runs;

    Index count_for(Index windows) const {
      return windows > 0 ? std::prev(std::ranges::lower_bound(runs, windows, {}, &Run::window))->vector + 1 : 0;
    }
  };

  Vectors vectors_of(const Phase& phase) const {
    Vectors all;
    for (Index i = 0; i < std::ssize(phase.windows); ++i) {
      const Index place = phase.windows[i] / planes_;
      const bool is_new = i == 0 || place >= all.starts.back() + lanes_;
      if (is_new) all.starts.push_back(place);
      if (is_new || phase.windows[i] != phase.windows[i - 1] + planes_ ||
          phase.results[i] != phase.results[i - 1] + pixel_step_)
        all.runs.push_back({i, 0, std::ssize(all.starts) - 1, place - all.starts.back()});
      ++all.runs.back().count;
    }
    return all;
  }

  /// A vector of windows has a vector of results for each channel.
  Index vector_pitch() const { return groups_ * columns_ * lanes_; }

  /// Calls `work` with a run's count of windows, and where it starts in the band's result and in scratch memory.
  void for_each_run(std::size_t phase, const Bands::Band& band, const auto& work) const {
    const Index windows = tables_.phases[phase].windows_in(band);
    for (const Run& run : vectors_[phase].runs) {
      if (run.window >= windows) return;
      work(std::min(run.count, windows - run.window), tables_.phases[phase].results[run.window],
           of_results_ + run.vector * vector_pitch() + run.lane);
    }
  }

  void to_planes(const Bands::Band& band, const T* padded, T* planes) const {
    const Index length = band.images * this->bands.axes()[0].pitch / planes_;
    copy(planes_, length, {planes, plane_pitch_, 1}, {padded, 1, planes_});
    const T zero = 0;
    copy(planes_, lanes_, {planes + length, plane_pitch_, 1}, {&zero, 0, 0});
  }

  void copy(Index rows, Index columns, Strided<T> to, Strided<T> from) const {
    copy_(rows, columns, to.block(), from.block(), {}, {});
  }

  WindowTables tables_;
  Index lanes_;
  Index groups_;
  Index tap_depth_, depth_, columns_;  // of a group's product, in weights
  Panels layout_;
  Index planes_, plane_pitch_;  // one for each channel, times the stride along the last axis
  Index pixel_step_;            // in the result, from one window to the next
  WeightSteps weights_;
  Gemm<T> gemm_;
  BlockFunction copy_;

  std::vector<Index> elements_;            // of a window, in the planes
  std::vector<Vectors> vectors_;           // of each phase
  Index of_results_, of_panel_, of_sums_;  // in scratch memory, after the planes
};

}  // namespace

bool gains_from_planes(const ConvolutionSizes& sizes, Index lanes) {
  constexpr Index most_weights = 4096;  // each of which takes a vector
  const detail_::Window& window = sizes.window;
  const Shape& source = sizes.unknown == Unknown::x ? window.output : window.input;
  const Shape& result = sizes.unknown == Unknown::x ? window.input : window.output;
  const Slide last(sizes, window.input.size() - 1);
  if (weight_count(sizes) > most_weights || last.windows() < lanes / 2) return false;

  // In multiply-adds of vectors. With one or two vectors of sums in a row, loads take longer than those.
  const auto count = [](Index number) { return static_cast<double>(number); };
  const auto vectors = [&](Index columns) { return count((columns + lanes - 1) / lanes); };
  const Index columns = result_channels(sizes) / sizes.groups;
  const double products = count(sizes.batch * element_count(window.output)) * count(weight_count(sizes));
  const double direct = is_depthwise(sizes) ? products / count(sizes.groups) * vectors(sizes.groups) * 1.5
                                            : products / count(columns) * std::max(vectors(columns), 1.3);
  const auto [lowest, highest] = std::ranges::minmax(last.offsets);
  const Index with_idle =
      std::min(last.windows() + (highest - lowest) / last.stride, detail_::round_up(last.windows(), lanes));
  const double multiplying =
      products / count(lanes) * std::max(1.1, 2.5 / count(columns)) * count(with_idle) / count(last.windows());
  const double transposing = count(sizes.batch) * (count(element_count(source)) * count(source_channels(sizes)) +
                                                   count(element_count(result)) * count(result_channels(sizes) + 4));
  return multiplying + transposing + 24 * count(weight_count(sizes)) < 0.85 * direct;
}

template <class T>
std::unique_ptr<Convolver<T>> planar_convolver(const ConvolutionSizes& sizes, Isa isa, Index parts) {
  return std::make_unique<PlanarConvolver<T>>(sizes, isa, parts);
}

template std::unique_ptr<Convolver<float>> planar_convolver(const ConvolutionSizes&, Isa, Index);
template std::unique_ptr<Convolver<double>> planar_convolver(const ConvolutionSizes&, Isa, Index);

}  // namespace cotan::cpu
