#include <cotan/engine/cuda/runtime.hpp>
#include <cotan/ops/cuda/elementwise.cuh>
#include <cotan/ops/cuda/kernels.hpp>
#include <cotan/ops/math/elementwise.hpp>
#include <cotan/ops/math/random.hpp>

namespace cotan::cuda {
namespace {

template <class Functor, class Out, class In>
Kernel on_like_inputs(const Preparation& node) {
  if constexpr (Functor::arity == 1) {
    return broadcasting_kernel<Functor, Out, In>(node);
  } else {
    return broadcasting_kernel<Functor, Out, In, In>(node);
  }
}

template <class Functor>
Kernel map_kernel(const Preparation& node) {
  if constexpr (Functor::on_integers) {
    if (node.outputs[0].dtype == DType::i64) return on_like_inputs<functors::Wrapping<Functor>, Index, Index>(node);
  }
  return on_float(node.outputs[0].dtype, [&]<class T>(T) { return on_like_inputs<Functor, T, T>(node); });
}

template <class... Functors>
Kernel pick(const Preparation& node, std::size_t position, functors::List<Functors...> /*list*/) {
  return std::array{&map_kernel<Functors>...}.at(position)(node);
}

template <class T, class Distribution>
struct Draw {
  Distribution distribution;
  detail::Placement placement;
  const Index* state;
  T* out;

  COTAN_SHARED void operator()(Index i) const {
    out[i] = convert<T>(distribution(Stream(state[0]).fork(state[1]), placement(i)));
  }
};

struct RequireTrue {
  Queue queue;
  const bool* conditions;

  COTAN_SHARED void operator()(Index i) const {
    if (!conditions[i]) report(queue);
  }
};

}  // namespace

Kernel prepare_map(Preparation& node, std::size_t functor) {
  node.in_place = static_cast<int>(node.inputs.size());
  return pick(node, functor, functors::All());
}

template <class Functor>
Kernel prepare_predicate(const Preparation& node) {
  return on_computed_dtype(node.inputs[0].dtype, [&]<class T>(T) { return on_like_inputs<Functor, bool, T>(node); });
}

template Kernel prepare_predicate<functors::Less>(const Preparation&);
template Kernel prepare_predicate<functors::LessEqual>(const Preparation&);
template Kernel prepare_predicate<functors::Equal>(const Preparation&);
template Kernel prepare_predicate<functors::And>(const Preparation&);
template Kernel prepare_predicate<functors::Or>(const Preparation&);
template Kernel prepare_predicate<functors::Not>(const Preparation&);
template Kernel prepare_predicate<functors::IsFinite>(const Preparation&);

Kernel prepare_where(const Preparation& node) {
  return on_computed_dtype(node.outputs[0].dtype,
                           [&]<class T>(T) { return broadcasting_kernel<functors::Select, T, bool, T, T>(node); });
}

template <class Distribution>
Kernel prepare_draw(const Preparation& node, const Distribution& distribution, detail::Placement placement) {
  return on_storage(node.outputs[0].dtype, [&]<class T>(T) -> Kernel {
    return [=, size = node.outputs[0].size()](const Call& call) {
      for_each(*call.queue, size, Draw<T, Distribution>{distribution, placement, call.in<Index>(0), call.out<T>()});
    };
  });
}

template Kernel prepare_draw(const Preparation&, const detail::Uniform&, detail::Placement);
template Kernel prepare_draw(const Preparation&, const detail::Normal&, detail::Placement);
template Kernel prepare_draw(const Preparation&, const detail::Keep&, detail::Placement);

Kernel prepare_guard(Preparation& node, const std::string& complaint) {
  node.explain = [complaint](Index, Index) { return complaint; };
  return [copy = prepare_copy(node), count = node.inputs[1].size()](const Call& call) {
    for_each(*call.queue, count, RequireTrue{*call.queue, call.in<bool>(1)});
    copy(call);
  };
}

}  // namespace cotan::cuda
