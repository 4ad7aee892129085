// A kernel rather than cudaMemcpyAsync, because a commit must be able to do nothing after a fault.
#include <cotan/engine/cuda/check.hpp>
#include <cotan/engine/cuda/runtime.hpp>
#include <cotan/engine/launch.cuh>

namespace cotan::cuda {
namespace {

template <class T>
struct Copy {
  const T* from;
  T* to;

  COTAN_SHARED void operator()(Index i) const { to[i] = from[i]; }
};

}  // namespace

Kernel prepare_copy(const Preparation& node) {
  return on_dtype(node.outputs[0].dtype, [size = node.outputs[0].size()]<class T>(T) -> Kernel {
    return [size](const Call& call) { for_each(*call.queue, size, Copy<T>{call.in<T>(0), call.out<T>()}); };
  });
}

}  // namespace cotan::cuda

void cotan::detail_::check_launch(cudaError_t status) { cuda::check(status, "launching a kernel"); }
