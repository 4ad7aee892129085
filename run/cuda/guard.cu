#include <cotan/engine/cuda/runtime.hpp>
#include <cotan/engine/launch.cuh>
#include <cotan/run/cuda/kernels.hpp>
#include <cotan/run/cuda/range.cuh>

namespace cotan::cuda {
namespace {

struct RequireTrue {
  Queue queue;
  const bool* conditions;

  COTAN_SHARED void operator()(Index i) const {
    if (!conditions[i]) report(queue);
  }
};

}  // namespace

Kernel prepare_guard(Preparation& node, const std::string& reason) {
  node.explain = [reason](Index, Index) { return reason; };
  return [copy = prepare_copy(node), count = node.inputs[1].size()](const Call& call) {
    for_each(*call.queue, count, RequireTrue{*call.queue, call.in<bool>(1)});
    copy(call);
  };
}

Kernel prepare_within(Preparation& node, Index last) {
  return [last, copy = prepare_copy(node), count = node.inputs[0].size()](const Call& call) {
    checked(call, call.in<Index>(0), count, 0, last + 1);
    copy(call);
  };
}

}  // namespace cotan::cuda
