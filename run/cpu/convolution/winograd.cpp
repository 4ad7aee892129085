// At each of Winograd's 36 points, the sum over the channels is a matrix product with a row for each square. The
// gradient of x is the same convolution with the filters turned round. That of w sums over the squares instead.
#include <bit>
#include <cmath>
#include <cotan/run/cpu/convolution/convolver.hpp>
#include <cotan/run/cpu/convolution/winograd.hpp>

namespace cotan::cpu {
namespace {

constexpr Index point_count = 36;
constexpr Index most_result_squares = 32;

/// A window is a square: it reads six pixels along each axis, and gives four.
std::vector<Slide> square_slides(const ConvolutionSizes& sizes) {
  std::vector<Slide> slides = slides_of(sizes);
  for (Slide& slide : std::span(slides).subspan(1)) {
    const Index first = std::ranges::min(slide.offsets);
    slide.offsets = {first, first + 1, first + 2, first + 3, first + 4, first + 5};
    slide.stride = slide.scale = 4;
  }
  return slides;
}

/// Enough rows, or depth, for the products. With more, the values at the points would leave the cache.
Index squares_at_a_time(const ConvolutionSizes& sizes) {
  return sizes.unknown == Unknown::w ? 64 : most_result_squares;
}

class WinogradConvolver final : public Convolver<float> {
 public:
  WinogradConvolver(const ConvolutionSizes& sizes, Isa isa, Index parts)
      : Convolver({square_slides(sizes), source_channels(sizes), source_channels(sizes), result_channels(sizes),
                   squares_at_a_time(sizes), parts}),
        turned_(sizes.unknown == Unknown::x),
        depth_(source_channels(sizes)),
        columns_(result_channels(sizes)),
        layout_(columns_, isa, sizeof(float)),
        transforms_(on_isa(isa, [](auto known) { return winograd_transforms<known>(); })),
        gemm_(on_isa(isa, [](auto known) { return gemm<known, float>(); })),
        gathering_gemm_(on_isa(isa, [](auto known) { return gathering_gemm<known, float>(Reading::gathered); })),
        pack_(on_isa(isa, [](auto known) { return &cpu::pack<known, float>; })) {
    list_corners(sizes.unknown);
    const Index row_pitch = bands.axes()[1].pitch;
    for (Index i = 0; i < 9 * depth_; ++i) elements_.push_back(i / (3 * depth_) * row_pitch + i % (3 * depth_));
    together_ = std::min(std::ssize(sources_), squares_at_a_time(sizes));
    const Index lanes = vector_bytes(isa) / Index{sizeof(float)};
    const Index source_row = detail_::round_up(depth_, lanes);
    const Index result_row = detail_::round_up(columns_, lanes);
    const Index point_step = spread(together_ * std::max(source_row, result_row));
    at_source_ = {point_step, source_row};
    at_result_ = {point_step, result_row};
    at_weights_ = sizes.unknown == Unknown::w ? Points{spread(columns_ * source_row), source_row}
                                              : Points{spread(depth_ * layout_.count * layout_.across), layout_.across};
    panels = layout_.count;
    transformed_size_ = point_count * at_weights_.point_step;
    packed_size = transformed_size_ + panels * 9 * depth_ * layout_.across;
    scratch_size =
        sizes.unknown == Unknown::w ? transformed_size_ + 2 * point_count * point_step : (point_count + 1) * point_step;
  }

  // The transformed filters come first, and then those of the direct method.
  void pack(Index panel, const float* w, float* packed) const override {
    const Index first = panel * layout_.across;
    const Index count = std::min(layout_.across, columns_ - first);
    const Index tap_step = depth_ * layout_.across;
    float* direct = packed + transformed_size_ + 9 * first * depth_;
    if (!turned_) pack_({w + first * 9 * depth_, 1, 9 * depth_}, 9 * depth_, count, direct, layout_.across);
    for (Index tap = 0; turned_ && tap < 9; ++tap)
      pack_({w + (8 - tap) * columns_ + first, 9 * columns_, 1}, depth_, count, direct + tap * tap_step,
            layout_.across);
    transforms_.filters({filters_.data(), depth_, count, 3 * tap_step, tap_step}, at_weights_, direct,
                        packed + first * depth_);
  }

  // Each product takes the place of the operand of the one before, which is still in the cache.
  void convolve(const Bands::Band& band, const float* padded, const float* packed, Result<float> to,
                float* scratch) const override {
    float* result = to.data;
    const Index step = at_source_.point_step;
    in_chunks(band, [&](const Squares& sources, const Squares& results) {
      transforms_.source(sources, at_source_, padded, scratch + step);
      Product<float> product{.rows = sources.count,
                             .columns = columns_,
                             .depth = depth_,
                             .a = {scratch + step, at_source_.row_step, 1},
                             .b = {packed, layout_.across, depth_},
                             .c = scratch,
                             .c_row_step = at_result_.row_step,
                             .packed = true};
      for (Index point = 0; point < point_count; ++point) {
        gemm_(product, nullptr);
        product.a.data += step;
        product.b.data += at_weights_.point_step;
        product.c += step;
      }
      transforms_.result(results, at_result_, scratch, result);
      std::array<Index, 16 * most_result_squares> lost;
      const Index count = transforms_.find_lost_pixels(results, at_result_, scratch, result, lost.data());
      if (count > 0) convolve_directly(std::span(lost).first(count), sources, results, padded, packed, result);
    });
  }

  void gather(const Bands::Band& band, const float* padded, const float* y, bool is_first,
              float* scratch) const override {
    const Index step = at_source_.point_step;
    float* of_x = scratch + transformed_size_;
    float* of_y = of_x + point_count * step;
    in_chunks(band, [&](const Squares& sources, const Squares& results) {
      transforms_.source(sources, at_source_, padded, of_x);
      transforms_.result_gradient(results, at_result_, y, of_y);
      for (Index point = 0; point < point_count; ++point) {
        gemm_({.rows = columns_,
               .columns = at_source_.row_step,
               .depth = sources.count,
               .a = {of_y + point * step, 1, at_result_.row_step},
               .b = {of_x + point * step, at_source_.row_step, 1},
               .c = scratch + point * at_weights_.point_step,
               .c_row_step = at_weights_.row_step,
               .accumulate = !is_first,
               .packed = true},
              nullptr);
      }
      is_first = false;
    });
  }

  bool finish(float* scratch, float* w) const override {
    const Squares filters{filters_.data(), columns_, depth_, 3 * depth_, depth_};
    transforms_.filter_gradient(filters, at_weights_, scratch, w);
    return transforms_.is_filter_gradient_sound(filters, at_weights_, scratch, w);
  }

 private:
  /// An odd count of cache lines, so that the 36 matrices do not meet in the same sets of the cache.
  static Index spread(Index elements) {
    constexpr Index line = detail_::cache_line / Index{sizeof(float)};
    return detail_::round_up(elements, line) | line;
  }

  void list_corners(Unknown unknown) {
    const std::vector<Bands::Axis>& axes = bands.axes();
    for (Index image = 0; image < axes[0].extent; ++image) {
      for (Index row = 0; row < 4 * axes[1].extent; row += 4) {
        for (Index column = 0; column < 4 * axes[2].extent; column += 4) {
          sources_.push_back({image * axes[0].pitch + row * axes[1].pitch + column * depth_, row, column});
          results_.push_back(
              {image * axes[0].result_pitch + row * axes[1].result_pitch + column * columns_, row, column});
        }
      }
    }
    const Index filter_step = unknown == Unknown::w ? 9 * depth_ : layout_.across;
    for (Index i = 0; i < (unknown == Unknown::w ? columns_ : depth_); ++i) filters_.push_back({i * filter_step, 0, 0});
  }

  void convolve_directly(std::span<const Index> pixels, const Squares& sources, const Squares& results,
                         const float* padded, const float* packed, float* result) const {
    std::array<Index, 16 * most_result_squares> windows;
    std::array<Index, 16 * most_result_squares> places;
    Index rows = 0;
    for (const Index pixel : pixels) {
      const auto offset_in = [&](const Squares& squares) {
        return squares.corners[pixel / 16].offset + pixel % 16 / 4 * squares.row_step + pixel % 4 * squares.column_step;
      };
      // Most are windows of zeros, in a sparse image or gradient. If the result is finite, so are the weights.
      const std::span own(result + offset_in(results), columns_);
      if (is_zero(padded + offset_in(sources), sources.row_step) &&
          std::ranges::count_if(own, [](float y) { return std::isfinite(y); }) == columns_) {
        std::ranges::fill(own, 0);
      } else {
        windows.at(rows) = offset_in(sources);
        places.at(rows++) = offset_in(results);
      }
    }
    if (rows == 0) return;
    gathering_gemm_({.rows = rows,
                     .columns = columns_,
                     .depth = 9 * depth_,
                     .a = {padded, 0, 0},
                     .b = {packed + transformed_size_, layout_.across, 9 * depth_},
                     .c = result,
                     .c_row_step = 0,
                     .packed = true,
                     .offsets = {windows.data(), elements_.data(), places.data()}},
                    nullptr);
  }

  bool is_zero(const float* window, Index row_step) const {
    std::uint32_t bits = 0;
    for (const float* row : {window, window + row_step, window + 2 * row_step}) {
      for (Index i = 0; i < 3 * depth_; ++i) bits |= std::bit_cast<std::uint32_t>(row[i]);
    }
    return bits << 1 == 0;  // of either sign
  }

  template <class Work>
  void in_chunks(const Bands::Band& band, const Work& work) const {
    const Bands::Axis& down = bands.axes()[1];
    const Bands::Axis& across = bands.axes()[2];
    const Index total = band.images * band.rows * across.extent;
    for (Index first = 0, count = 0; first < total; first += count) {
      const Index left = total - first;  // the last two are equally large
      count = left <= together_ ? left : std::min(together_, (left + 1) / 2);
      work({&sources_[first], count, depth_, down.pitch, depth_},
           {&results_[first], count, columns_, down.result_pitch, columns_, down.result - 4 * band.row, across.result});
    }
  }

  bool turned_;
  Index depth_, columns_;
  Panels layout_;
  WinogradTransforms transforms_;
  Gemm<float> gemm_, gathering_gemm_;
  void (*pack_)(Strided<float>, Index, Index, float*, Index);

  std::vector<Squares::Corner> sources_, results_, filters_;
  std::vector<Index> elements_;  // of a 3x3 window, from its corner
  Index together_;               // squares
  Index transformed_size_;
  Points at_source_, at_result_, at_weights_;
};

}  // namespace

std::unique_ptr<Convolver<float>> winograd_convolver(const ConvolutionSizes& sizes, Isa isa, Index parts) {
  return std::make_unique<WinogradConvolver>(sizes, isa, parts);
}

}  // namespace cotan::cpu
