#include <cotan/ops/math/indexing.hpp>
#include <cotan/run/cpu/activation.hpp>
#include <cotan/run/cpu/loss.hpp>

namespace cotan::cpu {
namespace {

void check_labels(const Index* labels, Index count, Index classes) {
  for (Index i = 0; i < count; ++i) {
    if (labels[i] < 0 || labels[i] >= classes) fail(detail_::bad_label(labels[i], i, classes));
  }
}

}  // namespace

Kernel prepare_softmax_cross_entropy(const Preparation& node) {
  const Index samples = node.inputs[1].size();
  const Index classes = node.inputs[0].shape.back();
  const Split split = split_rows_of(node.inputs[0], node.device);
  return on_float(node.inputs[0].dtype, [&]<class T>(T) -> Kernel {
    return [=, rows = on_isa(node.device.isa, [](auto isa) { return &cross_entropy_rows<isa, T>; })](const Call& call) {
      check_labels(call.in<Index>(1), samples, classes);
      split.run([&](Index first, Index last, Index) {
        rows(call.in<T>(0) + first * classes, call.in<Index>(1) + first, last - first, classes, call.out<T>(0) + first,
             call.out<T>(1) + first * classes);
      });
    };
  });
}

Kernel prepare_one_hot(const Preparation& node) {
  return [samples = node.inputs[0].size(), classes = node.outputs[0].shape.back()](const Call& call) {
    const auto* labels = call.in<Index>(0);
    check_labels(labels, samples, classes);
    std::fill_n(call.out<bool>(), samples * classes, false);
    for (Index i = 0; i < samples; ++i) call.out<bool>()[i * classes + labels[i]] = true;
  };
}

}  // namespace cotan::cpu
