#include <cotan/ops/math/elementwise.hpp>
#include <cotan/run/cuda/divisor.hpp>
#include <cotan/run/cuda/kernels.hpp>
#include <cotan/run/cuda/range.cuh>
#include <cotan/run/cuda/warps.cuh>

namespace cotan::cuda {
namespace {

void explain_labels(Preparation& node, Index classes) {
  node.explain = [classes](Index label, Index sample) { return detail_::bad_label(label, sample, classes); };
}

struct OneHot {
  Divisor classes;
  const Index* labels;
  bool* out;

  COTAN_SHARED void operator()(Index i) const { out[i] = labels[i / classes] == i % classes; }
};

/// The largest logit, and the sum of exp(logit - largest) over all classes but the label's. That one is kept apart, or
/// a confident right answer would lose its small loss and gradient.
struct Softmax {
  double largest = -std::numeric_limits<double>::infinity();
  double others = 0;

  COTAN_SHARED double others_below(double top) const {
    return largest == top ? others : others * std::exp(largest - top);
  }
};

template <class T>
struct Losses {
  Divisor classes;
  const T* logits;
  const Index* labels;
  Softmax* totals;
  T* losses;

  COTAN_SHARED Softmax gather(Index sample, int member) const {
    Softmax total;
    for (Index k = member; k < classes; k += warp_size)
      total = merge(total, {logits[sample * classes + k], k == labels[sample] ? 0.0 : 1.0});
    return total;
  }

  COTAN_SHARED static Softmax merge(Softmax a, Softmax b) {
    const double top = functors::Maximum()(a.largest, b.largest);
    return {top, a.others_below(top) + b.others_below(top)};
  }

  COTAN_SHARED void finish(Index sample, Softmax total) const {
    const double own = logits[sample * classes + labels[sample]] - total.largest;
    losses[sample] = static_cast<T>(std::log1p(total.others + std::expm1(own)) - own);
    totals[sample] = total;
  }
};

template <class T>
struct Gradients : Losses<T> {
  T* gradients;

  COTAN_SHARED void operator()(Index i) const {
    const Index sample = i / this->classes;
    const Index label = sample * this->classes + this->labels[sample];
    const Softmax total = this->totals[sample];
    const double share = i == label ? -total.others : std::exp(this->logits[i] - total.largest);
    gradients[i] = static_cast<T>(share / (total.others + std::exp(this->logits[label] - total.largest)));
  }
};

}  // namespace

Kernel prepare_one_hot(Preparation& node) {
  const Index classes = node.outputs[0].shape.back();
  explain_labels(node, classes);
  return [classes, samples = node.inputs[0].size()](const Call& call) {
    const auto* labels = call.in<Index>(0);
    for_each(checked(call, labels, samples, 0, classes), samples * classes, OneHot{classes, labels, call.out<bool>()});
  };
}

Kernel prepare_softmax_cross_entropy(Preparation& node) {
  const Index samples = node.inputs[1].size();
  const Index classes = node.inputs[0].shape.back();
  explain_labels(node, classes);
  return on_float(node.inputs[0].dtype, [&]<class T>(T) -> Kernel {
    return [=, scratch = node.reserve<Softmax>(samples)](const Call& call) {
      const Losses<T> losses{classes, call.in<T>(0), call.in<Index>(1), call.scratch<Softmax>(scratch), call.out<T>(0)};
      const Queue queue = checked(call, losses.labels, samples, 0, classes);
      for_each_warp(queue, samples, false, losses);
      for_each(queue, samples * classes, Gradients<T>{losses, call.out<T>(1)});
    };
  });
}

}  // namespace cotan::cuda
