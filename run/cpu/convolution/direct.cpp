// The product of `WindowTables`, with the channels of the result in the lanes. With the tables swapped, the same
// product is the gradient of the weights.
#include <cotan/ops/math/elementwise.hpp>
#include <cotan/run/cpu/convolution/convolver.hpp>
#include <cotan/run/cpu/convolution/windows.hpp>

namespace cotan::cpu {
namespace {

/// A depthwise convolution loads a vector for each multiplication, which takes twice as long if it is not aligned.
Index pixel_pitch(const ConvolutionSizes& sizes, Index lanes) {
  return detail_::round_up(source_channels(sizes), is_depthwise(sizes) ? lanes : 1);
}

template <class T>
class DirectConvolver final : public Convolver<T> {
 public:
  DirectConvolver(const ConvolutionSizes& sizes, Isa isa, Index parts)
      : Convolver<T>(bands_for_products(sizes, pixel_pitch(sizes, vector_bytes(isa) / Index{sizeof(T)}), parts)),
        tables_(sizes, this->bands),
        // A depthwise convolution is one product, whose columns each have their own channel of the source.
        groups_(is_depthwise(sizes) ? 1 : sizes.groups),
        tap_depth_(source_channels(sizes) / sizes.groups),
        depth_(std::ssize(tables_.elements)),
        columns_(result_channels(sizes) / groups_),
        layout_(columns_, isa, sizeof(T)),
        weights_(sizes),
        gemm_(on_isa(isa,
                     [&](auto known) {
                       return gathering_gemm<known, T>(is_depthwise(sizes) ? Reading::lanewise : Reading::gathered);
                     })),
        pack_(on_isa(isa, [](auto known) { return &cpu::pack<known, T>; })),
        copy_(copy_function(dtype_of<T>(), isa)) {
    this->panels = groups_ * layout_.count;
    this->packed_size = this->panels * depth_ * layout_.across;
    if (sizes.unknown == Unknown::w) this->scratch_size = panel_size<T> + groups_ * depth_ * columns_;
  }

  void pack(Index panel, const T* w, T* packed) const override {
    const Index column = panel % layout_.count * layout_.across;
    w += panel / layout_.count * weights_.group_step + column * weights_.column_step;
    packed += panel * depth_ * layout_.across;
    for (const Index tap : tables_.taps) {
      pack_({w + tap, weights_.row_step, weights_.column_step}, tap_depth_, std::min(layout_.across, columns_ - column),
            packed, layout_.across);
      packed += tap_depth_ * layout_.across;
    }
  }

  void convolve(const Bands::Band& band, const T* padded, const T* packed, Result<T> result,
                T* /*scratch*/) const override {
    if (tables_.has_gaps) fill_with_bias(result, band.last - band.first);
    for (const Phase& phase : tables_.phases) {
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
               .offsets = {phase.windows.data(), &tables_.elements[phase.first], phase.results.data()},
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
             .depth = tables_.phases[0].windows_in(band),
             .a = {padded + group * tap_depth_, 0, 0},
             .b = {y + group * columns_, groups_ * columns_, 1},
             .c = scratch + panel_size<T> + group * depth_ * columns_,
             .c_row_step = columns_,
             .accumulate = !is_first,
             .offsets = {tables_.elements.data(), tables_.phases[0].windows.data(), nullptr}},
            scratch);
    }
  }

  bool finish(T* scratch, T* w) const override {
    for (Index first = 0; first < groups_ * depth_ * columns_; first += depth_ * columns_) {
      const Strided<T> sums{scratch + panel_size<T> + first, 1, columns_};
      copy_(columns_, depth_, Strided<T>{w + first, depth_, 1}.block(), sums.block(), {}, {});
    }
    return true;
  }

 private:
  void fill_with_bias(Result<T> result, Index size) const {
    const Index channels = groups_ * columns_;
    for (Index i = 0; i < channels; ++i) {
      const T sum = result.bias != nullptr ? 0 + result.bias[i] : 0;
      result.data[i] = result.rectified ? functors::Relu()(sum) : sum;
    }
    for (Index done = channels; done < size; done *= 2)
      std::copy_n(result.data, std::min(done, size - done), result.data + done);
  }

  WindowTables tables_;
  Index groups_;
  Index tap_depth_, depth_, columns_;  // of a group's product
  Panels layout_;
  WeightSteps weights_;
  Gemm<T> gemm_;
  void (*pack_)(Strided<T>, Index, Index, T*, Index);
  BlockFunction copy_;
};

}  // namespace

template <class T>
std::unique_ptr<Convolver<T>> direct_convolver(const ConvolutionSizes& sizes, Isa isa, Index parts) {
  return std::make_unique<DirectConvolver<T>>(sizes, isa, parts);
}

template std::unique_ptr<Convolver<float>> direct_convolver(const ConvolutionSizes&, Isa, Index);
template std::unique_ptr<Convolver<double>> direct_convolver(const ConvolutionSizes&, Isa, Index);

}  // namespace cotan::cpu
