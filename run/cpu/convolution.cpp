// Chooses an algorithm, and shares its bands out between threads.
#include <atomic>
#include <cotan/run/cpu/convolution/convolver.hpp>
#include <cotan/run/cpu/loop.hpp>

namespace cotan::cpu {
namespace {

Index threads_for(const ConvolutionSizes& sizes, const Device& device) {
  // Each thread reads all the weights. For their gradient it writes and adds up a term of that size.
  const Index least_pixels = sizes.unknown == Unknown::w ? std::clamp<Index>(weight_count(sizes) / 1024, 16, 256) : 16;
  const Index pixels = sizes.batch * element_count(sizes.window.output);
  const Index enough = std::min(products_per_thread / weight_count(sizes), elements_per_thread / sizes.outputs);
  return std::clamp<Index>(pixels / std::max(least_pixels, enough), 1, device.threads);
}

/// Bands are cut along the first axis, so one of a single pixel goes, as in sound that is kept as an image.
ConvolutionSizes without_unit_axes(ConvolutionSizes sizes) {
  detail_::Window& window = sizes.window;
  while (window.input.size() > 1 && window.input[0] == 1 && window.before[0] + window.after[0] == 0) {
    for (Shape* list : {&window.input, &window.kernel, &window.stride, &window.dilation, &window.before, &window.after,
                        &window.output})
      *list = list->slice(1, list->size());
  }
  return sizes;
}

bool gains_from_winograd(const ConvolutionSizes& sizes) {
  const detail_::Window& window = sizes.window;
  const Dims ones{1, 1};
  if (sizes.groups > 1 || window.kernel != Dims{3, 3} || window.stride != ones || window.dilation != ones) return false;
  // The transforms of the images need enough channels to pay for them, and that of the filters enough squares, which
  // are at least half full. Transformed filters take four times the memory, which bounds their count.
  const Shape& pixels = sizes.unknown == Unknown::x ? window.input : window.output;
  const Index squares = (pixels[0] + 3) / 4 * ((pixels[1] + 3) / 4);
  const Index filters = sizes.inputs * sizes.outputs;
  return std::min(sizes.inputs, sizes.outputs) >= 8 && filters <= 1 << 16 &&
         sizes.batch * squares >= std::clamp<Index>(filters / 1024, 8, 48) && element_count(pixels) >= 8 * squares;
}

template <class T>
using SharedConvolver = std::shared_ptr<const Convolver<T>>;

template <class T>
SharedConvolver<T> convolver_for(const ConvolutionSizes& sizes, Algorithm algorithm, Isa isa, Index parts) {
  if constexpr (std::is_same_v<T, float>) {
    if (algorithm == Algorithm::winograd) return winograd_convolver(sizes, isa, parts);
  }
  return (algorithm == Algorithm::planar ? planar_convolver<T> : direct_convolver<T>)(without_unit_axes(sizes), isa,
                                                                                      parts);
}

/// So many elements of scratch memory for each part, on cache lines of its own.
template <class T>
class Rooms {
 public:
  Rooms(Preparation& node, Index parts, Index size)
      : pitch_(detail_::round_up(size, detail_::cache_line)), first_(node.reserve<T>(parts * pitch_)) {}

  T* in(const Call& call, Index part) const { return call.scratch<T>(first_) + part * pitch_; }

 private:
  Index pitch_, first_;
};

template <class T>
auto filter_packer(const Preparation& node, const SharedConvolver<T>& convolver) {
  const Split panels(convolver->panels, convolver->packed_size / elements_per_thread, node.device);
  return [=](const T* w, T* packed) {
    panels.run([&](Index first, Index last, Index) {
      for (Index panel = first; panel < last; ++panel) convolver->pack(panel, w, packed);
    });
  };
}

template <class T>
class BandedKernel {
 public:
  BandedKernel(detail_::StepPreparation& node, const SharedConvolver<T>& convolver, Index parts)
      : convolver_(convolver),
        finish_(node.finish),
        copy_(copy_function(dtype_of<T>(), node.device.isa)),
        split_(convolver->bands.count(), parts, node.device),
        padded_(node, split_.parts(), convolver->bands.size() + vector_bytes(node.device.isa) / Index{sizeof(T)}),
        scratch_(node, split_.parts(), convolver->scratch_size) {}

  Index parts() const { return split_.parts(); }

  void convolve(const Call& call, const T* source, const T* packed, const Epilogue& epilogue) const {
    const auto some_bands = [&](Index first, Index last, Index part) {
      for (Index number = first; number < last; ++number) {
        const Bands::Band band = convolver_->bands[number];
        convolver_->bands.copy(band, source, padded_.in(call, part), copy_);
        const Result<T> result{call.out<T>() + band.first, finish_.bias_in<T>(call), finish_.rectified};
        convolver_->convolve(band, padded_.in(call, part), packed, result, scratch_.in(call, part));
        epilogue.run(call, band.first, band.last, part);
      }
    };
    epilogue.around(call, [&] { split_.run(some_bands); });
  }

  /// Each part's term of the weights' gradient. The first goes to the output. Returns whether all are accurate.
  bool gather(const Call& call, const Rooms<T>& terms) const {
    std::atomic<bool> is_sound = true;
    split_.run([&](Index first, Index last, Index part) {
      for (Index number = first; number < last; ++number) {
        const Bands::Band band = convolver_->bands[number];
        convolver_->bands.copy(band, call.in<T>(0), padded_.in(call, part), copy_);
        convolver_->gather(band, padded_.in(call, part), call.in<T>(1) + band.first, number == first,
                           scratch_.in(call, part));
      }
      if (!convolver_->finish(scratch_.in(call, part), part == 0 ? call.out<T>() : terms.in(call, part - 1)))
        is_sound = false;
    });
    return is_sound;
  }

 private:
  SharedConvolver<T> convolver_;
  detail_::Finish finish_;
  BlockFunction copy_;
  Split split_;
  Rooms<T> padded_, scratch_;
};

/// Where another method turns out inaccurate, the direct one starts again in the same scratch memory.
template <class T>
Kernel weight_gradient_kernel(detail_::StepPreparation& node, const ConvolutionSizes& sizes, Algorithm chosen,
                              Index parts) {
  const Index size = node.outputs[0].size();
  const Rooms<T> terms(node, parts - 1, size);
  const Index shared_from = node.scratch_bytes;
  std::vector<BandedKernel<T>> ways;
  for (const Algorithm algorithm : {chosen, Algorithm::direct}) {
    if (!ways.empty() && chosen == algorithm) break;
    const Index so_far = std::exchange(node.scratch_bytes, shared_from);
    ways.emplace_back(node, convolver_for<T>(sizes, algorithm, node.device.isa, parts), parts);
    node.scratch_bytes = std::max(node.scratch_bytes, so_far);
  }
  const Split sums(size, size * ways[0].parts() / elements_per_thread, node.device);
  const Epilogue epilogue(node, sums.parts());
  return [=](const Call& call) {
    const auto banded = std::ranges::find_if(ways, [&](const BandedKernel<T>& way) { return way.gather(call, terms); });
    const auto add_terms = [&](Index first, Index last, Index part) {
      T* total = call.out<T>();
      for (Index other = 1; other < banded->parts(); ++other)
        std::transform(total + first, total + last, terms.in(call, other - 1) + first, total + first, std::plus());
      epilogue.run(call, first, last, part);
    };
    epilogue.around(call, [&] { sums.run(add_terms); });
  };
}

}  // namespace

Algorithm algorithm_for(const ConvolutionSizes& sizes, DType dtype, const Device& device) {
  if (device.winograd && dtype == DType::f32 && gains_from_winograd(sizes)) return Algorithm::winograd;
  if (weight_count(sizes) == 0) return Algorithm::direct;
  return gains_from_planes(sizes, vector_bytes(device.isa) / size_of(dtype)) ? Algorithm::planar : Algorithm::direct;
}

Kernel prepare_convolution(detail_::StepPreparation& node, const ConvolutionSizes& sizes, Algorithm algorithm,
                           bool packed) {
  if (std::optional<Kernel> kernel = prepare_empty_product(node)) return *std::move(kernel);
  return on_float(node.outputs[0].dtype, [&]<class T>(T) -> Kernel {
    const Index parts = threads_for(sizes, node.device);
    if (sizes.unknown == Unknown::w) return weight_gradient_kernel<T>(node, sizes, algorithm, parts);
    const SharedConvolver<T> convolver = convolver_for<T>(sizes, algorithm, node.device.isa, parts);
    const BandedKernel<T> banded(node, convolver, parts);
    const Epilogue epilogue(node, banded.parts());
    const Index w = weights_input(sizes.unknown);
    if (packed) return [=](const Call& call) { banded.convolve(call, call.in<T>(1 - w), call.in<T>(w), epilogue); };
    return
        [=, pack = filter_packer(node, convolver), room = node.reserve<T>(convolver->packed_size)](const Call& call) {
          pack(call.in<T>(w), call.scratch<T>(room));
          banded.convolve(call, call.in<T>(1 - w), call.scratch<T>(room), epilogue);
        };
  });
}

Type packed_filters_type(const ConvolutionSizes& sizes, Algorithm algorithm, DType dtype, Isa isa) {
  return {dtype,
          {on_float(dtype, [&]<class T>(T) { return convolver_for<T>(sizes, algorithm, isa, 1)->packed_size; })}};
}

Kernel prepare_pack_filters(Preparation& node, const ConvolutionSizes& sizes, Algorithm algorithm) {
  return on_float(node.outputs[0].dtype, [&]<class T>(T) -> Kernel {
    return [pack = filter_packer(node, convolver_for<T>(sizes, algorithm, node.device.isa, 1))](const Call& call) {
      pack(call.in<T>(0), call.out<T>());
    };
  });
}

}  // namespace cotan::cpu
