// The convolutions that cuDNN does not take, on channels-last images. A thread or a warp computes one
// element of the result, also in a gradient, so nothing is added from two sides.
#include <cotan/run/cuda/kernels.hpp>
#include <cotan/run/cuda/slide.cuh>
#include <cotan/run/cuda/warps.cuh>

namespace cotan::cuda {
namespace {

using detail_::Unknown;

/// `a` and `b` are the two of x, w and y that are not computed. It sums in f64.
template <class T>
struct Convolution {
  Slide slide;
  Unknown unknown;
  Index batch;
  Divisor inputs, outputs, group_inputs, group_outputs;
  const T* a = nullptr;
  const T* b = nullptr;
  T* result = nullptr;

  COTAN_SHARED void operator()(Index i) const { result[i] = static_cast<T>(unknown == Unknown::y ? y_at(i) : x_at(i)); }

  COTAN_SHARED double y_at(Index i) const {
    const Index output = i % outputs;
    const T* x = a + i / outputs / slide.outputs * slide.inputs * inputs + output / group_outputs * group_inputs;
    const T* w = b + output * slide.taps * group_inputs;
    double sum = 0;
    slide.for_each_source(i / outputs % slide.outputs, [&](Index tap, Index pixel) {
      for (Index k = 0; k < group_inputs; ++k) sum += double{x[pixel * inputs + k]} * w[tap * group_inputs + k];
    });
    return sum;
  }

  COTAN_SHARED double x_at(Index i) const {
    const Index first_output = i % inputs / group_inputs * group_outputs;
    const T* w = a + first_output * slide.taps * group_inputs + i % group_inputs;
    const T* y = b + i / inputs / slide.inputs * slide.outputs * outputs + first_output;
    double sum = 0;
    slide.for_each_target(i / inputs % slide.inputs, [&](Index tap, Index pixel) {
      for (Index k = 0; k < group_outputs; ++k)
        sum += double{y[pixel * outputs + k]} * w[(k * slide.taps + tap) * group_inputs];
    });
    return sum;
  }

  // Each element of w takes a warp, which shares out the pixels of y.
  COTAN_SHARED double gather(Index i, int member) const {
    const Index output = i / group_inputs / slide.taps;
    const Index input = output / group_outputs * group_inputs + i % group_inputs;
    const Slide::Place tap = Slide::unravel(i / group_inputs % slide.taps, slide.axes[1].kernel, slide.axes[2].kernel);
    double sum = 0;
    for (Index row = member; row < batch * slide.outputs; row += warp_size) {
      const Index pixel = slide.source(slide.output_place(row % slide.outputs), tap);
      if (pixel >= 0)
        sum += double{a[(row / slide.outputs * slide.inputs + pixel) * inputs + input]} * b[row * outputs + output];
    }
    return sum;
  }
  COTAN_SHARED static double merge(double first, double second) { return first + second; }
  COTAN_SHARED void finish(Index i, double sum) const { result[i] = static_cast<T>(sum); }
};

}  // namespace

Kernel prepare_convolution(Preparation& node, const detail_::ConvolutionSizes& sizes) {
  if (std::optional<Kernel> kernel = prepare_cudnn_convolution(node, sizes)) return *std::move(kernel);
  return on_float(node.outputs[0].dtype, [&]<class T>(T) -> Kernel {
    const Convolution<T> geometry{Slide(sizes.window),
                                  sizes.unknown,
                                  sizes.batch,
                                  sizes.inputs,
                                  sizes.outputs,
                                  sizes.inputs / sizes.groups,
                                  sizes.outputs / sizes.groups};
    return [geometry, size = node.outputs[0].size()](const Call& call) {
      Convolution<T> body = geometry;
      body.a = call.in<T>(0);
      body.b = call.in<T>(1);
      body.result = call.out<T>();
      body.unknown == Unknown::w ? for_each_warp(*call.queue, size, true, body) : for_each(*call.queue, size, body);
    };
  });
}

}  // namespace cotan::cuda
