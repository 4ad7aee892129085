#include <cotan/run/cpu/parallel.hpp>
#include <cotan/run/cpu/random.hpp>

namespace cotan::cpu {

template <class Distribution>
Kernel prepare_draw(const Preparation& node, const Distribution& draw, detail::Placement place) {
  const Type& type = node.outputs[0];
  const Split split(type.size(), type.size() / elements_per_thread, node.device);
  return on_dtype(type.dtype, [&]<class T>(T) -> Kernel {
    return [split, draw, place, some = on_isa(node.device.isa, [](auto isa) { return &draw_some<isa, Distribution>; })](const Call& call) {
      const Stream stream = Stream(call.in<Index>(0)[0]).fork(call.in<Index>(0)[1]);
      split.run([&, out = call.out<T>()](Index first, Index last, Index) {
        std::array<double, 256> values;
        for (Index count = 0; first < last; first += count) {
          count = std::min(last - first, std::ssize(values));
          if (place.block != place.pitch) count = std::min(count, place.block - first % place.block);
          some(draw, stream, place(first), count, values.data());
          std::transform(values.begin(), values.begin() + count, out + first, [](double x) { return convert<T>(x); });
        }
      });
    };
  });
}

template Kernel prepare_draw(const Preparation&, const detail::Uniform&, detail::Placement);
template Kernel prepare_draw(const Preparation&, const detail::Normal&, detail::Placement);
template Kernel prepare_draw(const Preparation&, const detail::Keep&, detail::Placement);

}  // namespace cotan::cpu
