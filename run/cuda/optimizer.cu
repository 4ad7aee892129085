#include <cotan/engine/launch.cuh>
#include <cotan/ops/math/optimizer.hpp>
#include <cotan/run/cuda/kernels.hpp>

namespace cotan::cuda {
namespace {

using functors::UpdateOperands;

template <class T>
struct RequireFinite {
  Queue queue;
  const T* values;
  const T* scale;
  Index number;

  COTAN_SHARED void operator()(Index i) const {
    if (!std::isfinite(values[i] * *scale)) report(queue, number, std::isfinite(values[i]) ? 1 : 0);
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

Kernel prepare_require_finite(Preparation& node, const functors::ExplainCheck& explain) {
  node.explain = [explain](Index value, Index finite) { return explain(value, finite != 0); };
  return [inputs = node.inputs](const Call& call) {
    for (Index i = 0; i < std::ssize(inputs); i += 2) {
      on_float(inputs[i].dtype, [&]<class T>(T) {
        for_each(*call.queue, inputs[i].size(), RequireFinite<T>{*call.queue, call.in<T>(i), call.in<T>(i + 1), i / 2});
      });
    }
  };
}

template <class Step>
Kernel prepare_update(Preparation& node, const std::vector<UpdateOperands>& operands, const std::vector<Step>& steps) {
  return [operands, steps, outputs = node.outputs, scratch = node.reserve<Step>(1)](const Call& call) {
    for (std::size_t i = 0; i < steps.size(); ++i) {
      const UpdateOperands& own = operands[i];
      const Count<Step> count{steps[i], call.in<double>(own.rate),
                              own.step_count ? call.out<Index>(*own.step_count) : nullptr, call.scratch<Step>(scratch)};
      if (count.steps != nullptr) for_each(*call.queue, 1, count);
      on_float(outputs[own.weights].dtype, [&]<class T>(T) {
        for_each(*call.queue, outputs[own.weights].size(), TakeStep<T, Step>{count, own.tensors<T>(call)});
      });
    }
  };
}

template Kernel prepare_update(Preparation&, const std::vector<UpdateOperands>&, const std::vector<functors::SgdStep>&);
template Kernel prepare_update(Preparation&, const std::vector<UpdateOperands>&,
                               const std::vector<functors::RmsPropStep>&);
template Kernel prepare_update(Preparation&, const std::vector<UpdateOperands>&,
                               const std::vector<functors::AdamStep>&);

}  // namespace cotan::cuda
