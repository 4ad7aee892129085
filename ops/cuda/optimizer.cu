#include <cotan/engine/launch.cuh>
#include <cotan/ops/cuda/kernels.hpp>
#include <cotan/ops/math/optimizer.hpp>

namespace cotan::cuda {
namespace {

template <class T>
struct RequireFinite {
  Queue queue;
  const T* values;
  const T* scale;

  COTAN_SHARED void operator()(Index i) const {
    if (!std::isfinite(values[i] * *scale)) report(queue, std::isfinite(values[i]) ? 1 : 0);
  }
};

/// One thread counts the step and works out its constants, for a rule that has a count.
template <class Step>
struct Count {
  Step step;
  const double* rate;
  Index* steps;
  Step* counted;

  COTAN_SHARED void operator()(Index /*only*/) const { *counted = step.at(*rate, ++*steps); }
};

template <class T, class Step>
struct TakeStep {
  Count<Step> constants;
  functors::Trained<T> tensors;

  COTAN_SHARED void operator()(Index i) const {
    const Step now = constants.steps != nullptr ? *constants.counted : constants.step.at(*constants.rate, 0);
    T a = tensors.a != nullptr ? tensors.a[i] : 0;
    T b = tensors.b != nullptr ? tensors.b[i] : 0;
    now.apply(functors::Splat<T, T>(), tensors.g[i], tensors.w[i], a, b);
    if (tensors.a != nullptr) tensors.a[i] = a;
    if (tensors.b != nullptr) tensors.b[i] = b;
  }
};

}  // namespace

Kernel prepare_require_finite(Preparation& node, const std::function<std::string(bool)>& explain) {
  node.explain = [explain](Index finite, Index) { return explain(finite != 0); };
  return on_float(node.inputs[0].dtype, [size = node.inputs[0].size()]<class T>(T) -> Kernel {
    return [size](const Call& call) {
      for_each(*call.queue, size, RequireFinite<T>{*call.queue, call.in<T>(0), call.in<T>(1)});
    };
  });
}

template <class Step>
Kernel prepare_step(Preparation& node, const Step& step) {
  return on_float(node.outputs[0].dtype, [&]<class T>(T) -> Kernel {
    return [step, size = node.outputs[0].size(), outputs = node.outputs.size(),
            scratch = node.reserve<Step>(1)](const Call& call) {
      const Count<Step> count{step, call.in<double>(0), outputs > 3 ? call.out<Index>(3) : nullptr,
                              call.scratch<Step>(scratch)};
      if (count.steps != nullptr) for_each(*call.queue, 1, count);
      for_each(*call.queue, size, TakeStep<T, Step>{count, functors::Trained<T>::of(call, outputs)});
    };
  });
}

template Kernel prepare_step(Preparation&, const functors::SgdStep&);
template Kernel prepare_step(Preparation&, const functors::RmsPropStep&);
template Kernel prepare_step(Preparation&, const functors::AdamStep&);

}  // namespace cotan::cuda
