#include <cotan/run/cpu/parallel.hpp>
#include <cotan/run/cpu/random.hpp>

namespace cotan::cpu {

template <class Distribution>
Kernel prepare_draw(const Preparation& node, const Distribution& draw, detail_::Placement place) {
  const Type& type = node.outputs[0];
  const Split split(type.size(), type.size() / elements_per_thread, node.device);
  return [split, draw, place, isa = node.device.isa, dtype = type.dtype](const Call& call) {
    const Stream stream = Stream(call.in<Index>(0)[0]).fork(call.in<Index>(0)[1]);
    split.run([&](Index first, Index last, Index) {
      draw_range(draw, stream, place, isa, dtype, call.out<std::byte>() + first * size_of(dtype), first, last);
    });
  };
}

template Kernel prepare_draw(const Preparation&, const detail_::Uniform&, detail_::Placement);
template Kernel prepare_draw(const Preparation&, const detail_::Normal&, detail_::Placement);
template Kernel prepare_draw(const Preparation&, const detail_::Keep&, detail_::Placement);

}  // namespace cotan::cpu
