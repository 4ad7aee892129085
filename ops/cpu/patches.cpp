// Each output pixel's window is copied into one row of a `patches` matrix, a few rows at a time so that they stay in
// cache, and multiplied by the weights.
#include <cotan/ops/cpu/convolution.hpp>
#include <cotan/ops/cpu/matmul.hpp>

namespace cotan::cpu {
namespace {

template <class T>
class PatchConvolution {
 public:
  PatchConvolution(Preparation& node, const ConvolutionSizes& sizes)
      : sizes_(sizes),
        taps_(sizes.window),
        window_size_(element_count(sizes.window.kernel)),
        x_pixels_(element_count(sizes.window.input)),
        y_pixels_(element_count(sizes.window.output)),
        group_inputs_(sizes.inputs / sizes.groups),
        group_outputs_(sizes.outputs / sizes.groups),
        patch_(window_size_ * group_inputs_),
        chunk_(std::min(y_pixels_, panel_depth)),
        gemm_(gemm_for<T>(node.device)),
        panel_(node.reserve<T>(panel_size<T>)),
        patches_(node.reserve<T>(chunk_ * patch_)) {}

  void operator()(const Call& call) const {
    T* result = call.out<T>();
    if (sizes_.unknown == Unknown::w) std::fill_n(result, sizes_.outputs * patch_, T{0});
    for (Index image = 0; image < sizes_.batch; ++image) {
      if (sizes_.unknown == Unknown::x)
        std::fill_n(result + image * x_pixels_ * sizes_.inputs, x_pixels_ * sizes_.inputs, T{0});
      for (Index pixel = 0; pixel < y_pixels_; pixel += chunk_) {
        for (Index group = 0; group < sizes_.groups; ++group) run_chunk(call, image, pixel, group);
      }
    }
  }

 private:
  void run_chunk(const Call& call, Index image, Index pixel, Index group) const {
    T* result = call.out<T>();
    T* panel = call.scratch<T>(panel_);
    T* patches = call.scratch<T>(patches_);
    const Index rows = std::min(chunk_, y_pixels_ - pixel);
    const std::span places(&taps_.places[pixel], rows);
    const Index x = image * x_pixels_ * sizes_.inputs + group * group_inputs_;
    const Index w = group * group_outputs_ * patch_;
    const Index y = (image * y_pixels_ + pixel) * sizes_.outputs + group * group_outputs_;
    const T* a = call.in<T>(0);
    const T* b = call.in<T>(1);
    switch (sizes_.unknown) {
      case Unknown::y:  // y = patches * w'
        gather(a + x, places, patches);
        return gemm_(
            {rows, group_outputs_, patch_, {patches, patch_, 1}, {b + w, 1, patch_}, result + y, sizes_.outputs},
            panel);
      case Unknown::w:  // w += y' * patches
        gather(a + x, places, patches);
        return gemm_(
            {group_outputs_, patch_, rows, {b + y, 1, sizes_.outputs}, {patches, patch_, 1}, result + w, patch_, true},
            panel);
      case Unknown::x:  // patches = y * w
        gemm_({rows, patch_, group_outputs_, {b + y, sizes_.outputs, 1}, {a + w, patch_, 1}, patches, patch_}, panel);
        return scatter(patches, places, result + x);
    }
  }

  void gather(const T* x, std::span<const detail::Taps::Place> places, T* patches) const {
    for (const auto [origin, pattern] : places) {
      gather_window(x + origin * sizes_.inputs, &taps_.patterns[pattern], patches);
      patches += patch_;
    }
  }

  void gather_window(const T* x, const std::int32_t* taps, T* patch) const {
    const Index count = group_inputs_;
    if (count == 1) {  // as in a first layer on grey images, where a call to copy would cost the most
      std::transform(taps, taps + window_size_, patch,
                     [x, pitch = sizes_.inputs](Index tap) { return tap < 0 ? T{0} : x[tap * pitch]; });
      return;
    }
    for (Index i = 0, run = 0; i < window_size_; i += run, patch += run * count) {
      const Index tap = taps[i];  // neighbouring pixels go in one copy
      for (run = 1; tap >= 0 && sizes_.groups == 1 && i + run < window_size_ && taps[i + run] == tap + run;) ++run;
      tap < 0 ? std::fill_n(patch, count, T{0}) : std::copy_n(x + tap * sizes_.inputs, run * count, patch);
    }
  }

  void scatter(const T* patches, std::span<const detail::Taps::Place> places, T* x) const {
    for (const auto [origin, pattern] : places) {
      for (const Index tap : std::span(&taps_.patterns[pattern], window_size_)) {
        if (tap >= 0) {
          T* pixel = x + (origin + tap) * sizes_.inputs;
          std::transform(pixel, pixel + group_inputs_, patches, pixel, std::plus());
        }
        patches += group_inputs_;
      }
    }
  }

  ConvolutionSizes sizes_;
  detail::Taps taps_;
  Index window_size_, x_pixels_, y_pixels_, group_inputs_, group_outputs_;
  Index patch_;  // elements in a row of patches
  Index chunk_;  // rows of patches
  Gemm<T> gemm_;
  Index panel_, patches_;  // in scratch memory
};

}  // namespace

Kernel prepare_patch_convolution(Preparation& node, const ConvolutionSizes& sizes) {
  return on_float(node.outputs[0].dtype, [&]<class T>(T) -> Kernel { return PatchConvolution<T>(node, sizes); });
}

}  // namespace cotan::cpu
