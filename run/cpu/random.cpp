#include <cotan/run/cpu/parallel.hpp>
#include <cotan/run/cpu/random.hpp>

namespace cotan::cpu {

template <class Distribution>
Kernel prepare_draw(const Preparation& node, const Distribution& draw, detail::Placement place) {
  const Type& type = node.outputs[0];
  const Split split(type.size(), type.size() / elements_per_thread, node.device);
  return on_dtype(type.dtype, [&]<class T>(T) -> Kernel {
    return [split, draw, place](const Call& call) {
      const Stream stream = Stream(call.in<Index>(0)[0]).fork(call.in<Index>(0)[1]);
      split.run([&, out = call.out<T>()](Index first, Index last, Index) {
        for (Index i = first; i < last; ++i) out[i] = convert<T>(draw(stream, place(i)));
      });
    };
  });
}

template Kernel prepare_draw(const Preparation&, const detail::Uniform&, detail::Placement);
template Kernel prepare_draw(const Preparation&, const detail::Normal&, detail::Placement);
template Kernel prepare_draw(const Preparation&, const detail::Keep&, detail::Placement);

}  // namespace cotan::cpu
