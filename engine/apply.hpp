// An op is one struct, and `apply` adds it to a graph. There is no base class, macro or registration. All members
// are const. An op needs `setup`, and one of `fprop`, `prepare` and `lower`:
//
//   Types setup(const Types& inputs)        the output types; throws if the inputs do not fit
//   void fprop(Forward<T> call)             the kernel, for T = float, double, or both as a template
//   Vars bprop(const Adjoint& adjoint)      the gradient as graph nodes, which gives derivatives of any order, or
//   void bprop(Backward<T> call)            the gradient as a kernel
//
// It may also have:
//
//   std::string name()                      for messages; the struct's name otherwise
//   bool operator==(const Self&)            promises a pure function, so equal nodes merge and constant ones run once
//   Index scratch_size(const Types& inputs) how many elements `call.scratch()` has
//   Kernel prepare(Preparation& node)       instead of `fprop`: plans at compile time, and opens dtypes itself
//   bool has_kernel(const Types& inputs)    which inputs `prepare` serves; all but f16 and bf16 otherwise
//   Kernel prepare_cuda(Preparation& node)  the same as `prepare`, for a GPU: see launch.cuh
//   bool has_cuda_kernel(const Types&)      which inputs that serves; the same as on the CPU otherwise
//   Vars lower(const Vars& inputs)          the same from simpler ops: used where there is no kernel or no `bprop`
//   AxisRules axes(const Types& inputs, const Types& outputs)    see axes.hpp; lets threads and caches take tiles
//   Self resized(const Types& outputs)      see Op::resized; for an op with `axes` that holds the size of one
//   Self permuted(const Axes& order)        see Op::permuted; lets the op run in whichever layout its input has
//   Vars batched(const Stacks& stacks)      see Op::batched; spares `vmap` a loop over the samples
//   std::string c_code(const Types& inputs) see Op::c_code; lets `export_c` print an op that has no lowering
//
// Where f16 or bf16 inputs have no kernel, they are widened to f32, and the outputs are rounded back.
#pragma once

#include <cotan/engine/op.hpp>
#include <typeinfo>

namespace cotan {

template <class Definition>
OpPtr make_op(Definition definition);

namespace detail_ {
void in_detail(const auto& op);
}

/// cotan's own ops have their kernels in the back ends. Only for them does this call find the function above.
template <class Definition>
concept BuiltInOp = requires(const Definition& op) { in_detail(op); };

namespace detail_ {

/// A type's name with its namespaces, and without.
std::string full_name(const std::type_info& type);
std::string short_name(const std::type_info& type);

/// The T of `Forward<T>`: the dtype of the first floating-point input, or else output.
DType element_dtype(const Types& inputs, const Types& outputs);

bool any_half(const Types& types);

[[noreturn]] void cannot_call(const char* member);

template <class D, class T>
concept Fprops = requires(const D& op, Forward<T>& call) { op.fprop(call); };
template <class D, class T>
concept Bprops = requires(const D& op, Backward<T>& call) { op.bprop(call); };
template <class D>
concept BuildsGradient = requires(const D& op, const Adjoint& adjoint) {
  { op.bprop(adjoint) } -> std::convertible_to<std::optional<Vars>>;
};
template <class D>
concept Prepares = requires(const D& op, Preparation& node) { op.prepare(node); };
template <class D>
concept PreparesCuda = has_cuda && requires(const D& op, Preparation& node) { op.prepare_cuda(node); };
template <class D>
concept Lowers = requires(const D& op, const Vars& inputs) { op.lower(inputs); };
template <class D>
concept NeedsScratch = requires(const D& op, const Types& inputs) { op.scratch_size(inputs); };

/// A `bprop` kernel as an op of its own, which reads x, y and dy and writes dx.
template <class Definition>
struct BpropKernel {
  Definition op;
  std::string op_name;
  Index inputs;
  Index outputs;

  std::string name() const { return op_name + "::bprop"; }

  Types setup(const Types& types) const {
    Types dx(types.begin(), types.begin() + inputs);
    for (Type& type : dx) {
      if (!is_floating(type.dtype)) type.shape = {0};
    }
    return dx;
  }

  Index scratch_size(const Types& types) const
    requires NeedsScratch<Definition>
  {
    return op.scratch_size(Types(types.begin(), types.begin() + inputs));
  }

  template <class T>
    requires Bprops<Definition, T>
  void fprop(const Forward<T>& node) const {
    Backward<T> call(node, inputs, outputs);
    op.bprop(call);
  }
};

template <class D>
class OpOf final : public Op {
 public:
  static_assert(Fprops<D, float> || Fprops<D, double> || Prepares<D> || Lowers<D> || PreparesCuda<D> || BuiltInOp<D>,
                "an op needs a const member fprop(Forward<T>), prepare(Preparation&) or lower(const Vars&)");

  explicit OpOf(D definition) : Op(hash_of_type()), op_(std::move(definition)) {}

  static std::size_t hash_of_type() {
    static const std::size_t hash = typeid(OpOf).hash_code();
    return hash;
  }
  static bool is_type_of(const Op& op) { return op.type_hash == hash_of_type() && typeid(op) == typeid(OpOf); }

  const D& definition() const { return op_; }

  std::string name() const override {
    if constexpr (requires { op_.name(); }) return op_.name();
    return short_name(typeid(D));
  }

  Types setup(const Types& inputs) const override {
    // Passing over one of these would run a kernel without its memory, or on inputs that it is not for.
    if constexpr (!NeedsScratch<D> &&
                  (
                      requires { &D::scratch_size; } || requires(D op) { op.scratch_size(inputs); }))
      cannot_call("Index scratch_size(const Types&)");
    if constexpr (
        !requires { op_.has_kernel(inputs); } && requires(D op) { op.has_kernel(inputs); })
      cannot_call("bool has_kernel(const Types&)");
    if constexpr (
        !requires { op_.has_cuda_kernel(inputs); } && requires(D op) { op.has_cuda_kernel(inputs); })
      cannot_call("bool has_cuda_kernel(const Types&)");
    return op_.setup(inputs);
  }

  bool has_kernel(const Types& inputs, const Device& device) const override {
    if (device.cuda && !PreparesCuda<D>) return false;
    if constexpr (requires { op_.has_cuda_kernel(inputs); }) {
      if (device.cuda) return op_.has_cuda_kernel(inputs);
    }
    if constexpr (requires { op_.has_kernel(inputs); }) {
      return op_.has_kernel(inputs);
    } else if constexpr (Prepares<D>) {
      return !any_half(inputs);
    } else {
      if (any_half(inputs)) return false;
      return element_dtype(inputs, setup(inputs)) == DType::f64 ? Fprops<D, double> : Fprops<D, float>;
    }
  }

  Kernel prepare(Preparation& node) const override {
    if constexpr (PreparesCuda<D>) {
      if (node.device.cuda) return op_.prepare_cuda(node);
    }
    if constexpr (Prepares<D>) {
      return op_.prepare(node);
    } else {
      return on_float(element_dtype(node.inputs, node.outputs), [&]<class T>(T) { return bind_fprop<T>(node); });
    }
  }

  std::optional<Vars> bprop(const Adjoint& adjoint) const override {
    if constexpr (BuildsGradient<D>) {
      return op_.bprop(adjoint);
    } else if constexpr (Bprops<D, float> || Bprops<D, double>) {
      const Index outputs = std::ssize(adjoint.outputs());
      Vars operands = adjoint.inputs();
      for (Index i = 0; i < outputs; ++i) operands.push_back(adjoint.y(i));
      for (Index i = 0; i < outputs; ++i) operands.push_back(adjoint.dy(i));
      return adjoint.y().graph().add(make_op(BpropKernel<D>{op_, name(), std::ssize(adjoint.inputs()), outputs}),
                                     operands);
    } else if constexpr (
        requires(D op) { op.bprop(adjoint); } || requires(D op, Backward<float>& call) { op.bprop(call); } ||
        requires(D op, Backward<double>& call) { op.bprop(call); }) {
      fail(adjoint.y().graph().describe(adjoint.y().node()), ": has no derivative: it needs a const bprop that takes ",
           "Backward<T>, or one that takes const Adjoint& and returns Vars");
    } else {
      return std::nullopt;
    }
  }

  std::optional<Vars> lower(const Vars& inputs) const override {
    if constexpr (Lowers<D>) return op_.lower(inputs);
    return std::nullopt;
  }

  std::optional<AxisRules> axes(const Types& inputs, const Types& outputs) const override {
    if constexpr (requires { op_.axes(inputs, outputs); }) return op_.axes(inputs, outputs);
    return std::nullopt;
  }

  OpPtr resized(const Types& outputs) const override {
    if constexpr (requires { op_.resized(outputs); }) return make_op(op_.resized(outputs));
    return nullptr;
  }

  OpPtr permuted(const Axes& order) const override {
    if constexpr (requires { op_.permuted(order); }) return make_op(op_.permuted(order));
    return nullptr;
  }

  std::optional<Vars> batched(const Stacks& stacks) const override {
    if constexpr (requires { op_.batched(stacks); }) return op_.batched(stacks);
    // A lowering may have another gradient than the op's own, as that of a straight-through estimator does.
    if constexpr (!BuildsGradient<D> && !Bprops<D, float> && !Bprops<D, double>) return stacks.lowered();
    return std::nullopt;
  }

  std::optional<std::string> c_code(const Types& inputs) const override {
    if constexpr (requires { op_.c_code(inputs); }) return op_.c_code(inputs);
    return std::nullopt;
  }

  bool equals(const Op& other) const override {
    if constexpr (std::equality_comparable<D>) {
      return is_type_of(other) && op_ == static_cast<const OpOf&>(other).op_;
    }
    return false;
  }

 private:
  template <class T>
  Kernel bind_fprop(Preparation& node) const {
    if constexpr (Fprops<D, T>) {
      if constexpr (NeedsScratch<D>) node.scratch_bytes = element_count({op_.scratch_size(node.inputs)}) * sizeof(T);
      return [this, node](const Call& buffers) {  // whoever runs a kernel keeps its graph, and so this op, alive
        Forward<T> call(node, buffers);
        op_.fprop(call);
      };
    }
    fail("there is no ", dtype_of<T>(), " kernel");
  }

  D op_;
};

struct Apply {
  template <class Definition>
  Var operator()(Definition op, const Operands& inputs) const {
    const Vars outputs = inputs.graph().add(make_op(std::move(op)), inputs);
    if (outputs.size() != 1) fail(inputs.graph().describe(outputs[0].node()), ": use apply_all for several outputs");
    return outputs[0];
  }

  template <class Definition, std::convertible_to<Var>... Rest>
  Var operator()(Definition op, const Operand& first, const Operand& second, const Rest&... rest) const {
    // The first two have told the graph the caller's line.
    return (*this)(std::move(op), Operands({first, second, rest...}, first.graph().origin().line));
  }
};

}  // namespace detail_

template <class Definition>
OpPtr make_op(Definition definition) {
  return std::make_shared<const detail_::OpOf<Definition>>(std::move(definition));
}

/// `apply(op, x, ...)` or `apply(op, vars)` adds a node with one output. It is an object rather than a function, so
/// that a call with a std::vector does not find std::apply.
inline constexpr detail_::Apply apply{};

/// Adds a node with any number of outputs.
template <class Definition>
Vars apply_all(Definition op, const Operands& inputs) {
  return inputs.graph().add(make_op(std::move(op)), inputs);
}

/// The struct inside `op`, or null if it has another type.
template <class Definition>
const Definition* op_cast(const OpPtr& op) {
  using Wrapper = detail_::OpOf<Definition>;
  return Wrapper::is_type_of(*op) ? &static_cast<const Wrapper&>(*op).definition() : nullptr;
}

/// The same for the op that computes `var`.
template <class Definition>
const Definition* made_by(const Var& var) {
  return op_cast<Definition>(var.node().op);
}

}  // namespace cotan
