#include <cotan/engine/launch.cuh>
#include <cotan/ops/math/optimizer.hpp>
#include <cotan/run/cuda/kernels.hpp>

namespace cotan::cuda {
namespace {

using Factors = functors::Factors<double>;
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

/// One thread counts the step and works out its factors, for a rule that has a count.
template <class Rule>
struct Count {
  Rule rule;
  const double* rate;
  double decay;
  Index* steps;
  Factors* counted;

  COTAN_SHARED void operator()(Index /*only*/) const {
    *counted = rule.at(*rate, static_cast<double>(++*steps), decay);
  }
};

template <class T, class Rule>
struct TakeStep {
  Count<Rule> count;
  functors::Trained<T> tensors;

  COTAN_SHARED void operator()(Index i) const {
    const Factors now = count.steps != nullptr ? *count.counted : count.rule.at(*count.rate, 0.0, count.decay);
    T a = tensors.a != nullptr ? tensors.a[i] : 0;
    T b = tensors.b != nullptr ? tensors.b[i] : 0;
    count.rule.apply(functors::Splat<T, T>(), now, tensors.g[i], tensors.w[i], a, b);
    if (tensors.a != nullptr) tensors.a[i] = a;
    if (tensors.b != nullptr) tensors.b[i] = b;
  }
};

template <class Rule>
Kernel update_by(const Rule& rule, Preparation& node, const std::vector<UpdateOperands>& operands) {
  return [rule, operands, outputs = node.outputs, scratch = node.reserve<Factors>(1)](const Call& call) {
    for (const UpdateOperands& own : operands) {
      const Count<Rule> count{rule, call.in<double>(own.rate), own.decay,
                              own.step_count ? call.out<Index>(*own.step_count) : nullptr,
                              call.scratch<Factors>(scratch)};
      if (count.steps != nullptr) for_each(*call.queue, 1, count);
      on_float(outputs[own.weights].dtype, [&]<class T>(T) {
        for_each(*call.queue, outputs[own.weights].size(), TakeStep<T, Rule>{count, own.tensors<T>(call)});
      });
    }
  };
}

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

Kernel prepare_update(Preparation& node, const std::vector<UpdateOperands>& operands,
                      const functors::BuiltInRule& rule) {
  return std::visit([&](const auto& known) { return update_by(known, node, operands); }, rule);
}

}  // namespace cotan::cuda
