#include <cmath>
#include <cotan/ops/cpu/elementwise.hpp>
#include <cotan/ops/cpu/loss.hpp>
#include <cotan/ops/cpu/parallel.hpp>
#include <cotan/ops/math/elementwise.hpp>
#include <cotan/ops/math/indexing.hpp>
#include <numeric>

namespace cotan::cpu {
namespace {

void check_labels(const Index* labels, Index count, Index classes) {
  for (Index i = 0; i < count; ++i) {
    if (labels[i] < 0 || labels[i] >= classes) fail(detail::bad_label(labels[i], i, classes));
  }
}

template <class T>
void cross_entropy(const T* logits, const Index* labels, Index samples, Index classes, BlockFunction exponentiate,
                   T* loss, T* gradient) {
  for (Index i = 0; i < samples; ++i) {
    const T* row = logits + i * classes;
    const T largest = *std::max_element(row, row + classes);
    std::transform(row, row + classes, gradient + i * classes, [=](T logit) { return logit - largest; });
    loss[i] = largest - row[labels[i]];
  }
  const Block all{reinterpret_cast<std::byte*>(gradient), 0, 1};
  exponentiate(1, samples * classes, all, all, all, all);
  for (Index i = 0; i < samples; ++i) {
    // The others are summed apart from the label's, or a confident right answer would lose its small loss and gradient.
    T* row = gradient + i * classes;
    const double own = std::exchange(row[labels[i]], T{0});
    const double others = std::accumulate(row, row + classes, 0.0);
    const auto scale = static_cast<T>(1 / (own + others));
    row[labels[i]] = static_cast<T>(-others);
    std::transform(row, row + classes, row, [=](T value) { return value * scale; });
    loss[i] += std::log1p(static_cast<T>(others + (own - 1)));
  }
}

}  // namespace

Kernel prepare_softmax_cross_entropy(const Preparation& node) {
  const Index samples = node.inputs[1].size();
  const Index classes = node.inputs[0].shape.back();
  const Split split(samples, samples * classes / elements_per_thread, node.device);
  return on_float(node.inputs[0].dtype, [&]<class T>(T) -> Kernel {
    return [=, exponentiate = on_isa(node.device.isa, [](auto isa) {
                 return vector_function<isa, T>(functors::All::position<functors::Exp>());
               })](const Call& call) {
      check_labels(call.in<Index>(1), samples, classes);
      split.run([&](Index first, Index last, Index) {
        cross_entropy(call.in<T>(0) + first * classes, call.in<Index>(1) + first, last - first, classes, exponentiate,
                      call.out<T>(0) + first, call.out<T>(1) + first * classes);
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
