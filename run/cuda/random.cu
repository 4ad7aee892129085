#include <cotan/engine/launch.cuh>
#include <cotan/ops/math/random.hpp>
#include <cotan/run/cuda/divisor.hpp>
#include <cotan/run/cuda/kernels.hpp>

namespace cotan::cuda {
namespace {

template <class T, class Distribution>
struct Draw {
  Distribution distribution;
  detail_::Placement placement;
  Divisor block;
  const Index* state;
  T* out;

  COTAN_SHARED void operator()(Index i) const {
    const Index gaps = i / block * (placement.pitch - block);  // what other processes draw between our blocks
    out[i] = convert<T>(distribution(Stream(state[0]).fork(state[1]), placement.first + i + gaps));
  }
};

}  // namespace

template <class Distribution>
Kernel prepare_draw(const Preparation& node, const Distribution& distribution, detail_::Placement placement) {
  return on_storage(node.outputs[0].dtype, [&]<class T>(T) -> Kernel {
    return [=, size = node.outputs[0].size()](const Call& call) {
      for_each(*call.queue, size,
               Draw<T, Distribution>{distribution, placement, placement.block, call.in<Index>(0), call.out<T>()});
    };
  });
}

template Kernel prepare_draw(const Preparation&, const detail_::Uniform&, detail_::Placement);
template Kernel prepare_draw(const Preparation&, const detail_::Normal&, detail_::Placement);
template Kernel prepare_draw(const Preparation&, const detail_::Keep&, detail_::Placement);

}  // namespace cotan::cuda
