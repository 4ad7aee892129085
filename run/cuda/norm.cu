// The two passes that write a tensor: g_scale * g + scale * (x - centre) + shift, computed in f64 and rounded once.
#include <cotan/engine/launch.cuh>
#include <cotan/run/cuda/channels.cuh>
#include <cotan/run/cuda/kernels.hpp>

namespace cotan::cuda {
namespace {

/// What is null is left out: the centre with the shift, and g with its scale.
template <class T>
struct Terms {
  const T* x;
  const double* scale;
  const double* centre;
  const double* shift;
  const T* g = nullptr;
  const double* g_scale = nullptr;
};

template <class T, int Width>
struct Sweep : Terms<T> {
  using Values = Pack<T, Width>;

  Walk channel_of;
  T* out;

  COTAN_SHARED void operator()(Index pack) const {
    const Terms<T>& terms = *this;
    const Index element = pack * Width;
    const Index first_channel = channel_of(element);
    Values values = Values::load(terms.x + element);
    const Values g = terms.g != nullptr ? Values::load(terms.g + element) : Values();
    for (int lane = 0; lane < Width; ++lane) {
      const Index c = first_channel + lane * channel_of.run_stride();
      double value = terms.centre != nullptr ? terms.scale[c] * (values[lane] - terms.centre[c]) + terms.shift[c]
                                             : terms.scale[c] * values[lane];
      if (terms.g != nullptr) value += terms.g_scale[c] * g[lane];
      values.lanes[lane] = convert<T>(value);
    }
    values.store(out + element);
  }
};

/// `terms(element, call)` picks the terms from a call whose inputs are null past the node's last.
template <class Pick>
Kernel sweep(const Preparation& node, const Shape& kept, Pick terms) {
  const Channels channels(node.inputs[0].shape, kept);
  return channels.on_pack(
      node.inputs[0].dtype, [&]<class T, int Width>(T, std::integral_constant<int, Width>) -> Kernel {
        return [terms, walk = channels.of_element, count = node.inputs.size(),
                size = node.inputs[0].size()](const Call& call) {
          std::array<const void*, 6> inputs{};
          std::copy_n(call.inputs, count, inputs.begin());
          for_each(*call.queue, size / Width, Sweep<T, Width>{terms(T(), Call{inputs.data()}), walk, call.out<T>()});
        };
      });
}

}  // namespace

Kernel prepare_affine(Preparation& node) {
  node.in_place = 1;
  return sweep(node, node.inputs[1].shape, []<class T>(T, const Call& call) {
    return Terms<T>{call.in<T>(0), call.in<double>(1), call.in<double>(2), call.in<double>(3)};
  });
}

Kernel prepare_combine(Preparation& node) {
  node.in_place = 2;
  return sweep(node, node.inputs[2].shape, []<class T>(T, const Call& call) {
    return Terms<T>{.x = call.in<T>(1),
                    .scale = call.in<double>(3),
                    .centre = call.in<double>(4),
                    .shift = call.in<double>(5),
                    .g = call.in<T>(0),
                    .g_scale = call.in<double>(2)};
  });
}

}  // namespace cotan::cuda
