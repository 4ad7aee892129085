// The engine's view of an op: an immutable value that knows its shape rule, its kernel and its gradient. Ops are
// written as plain structs (see apply.hpp), which `make_op` wraps in this interface.
#pragma once

#include <cotan/engine/axes.hpp>
#include <cotan/engine/graph.hpp>
#include <cotan/engine/kernel.hpp>

namespace cotan {

/// The argument of a `bprop` that builds graph nodes: a node's inputs x, its outputs y and their gradients dy.
class Adjoint {
 public:
  Adjoint(Vars x, Vars y, Vars dy, std::vector<bool> wanted)
      : x_(std::move(x)), y_(std::move(y)), dy_(std::move(dy)), wanted_(std::move(wanted)) {}

  const Vars& inputs() const { return x_; }
  const Vars& outputs() const { return y_; }
  const Var& x(Index i = 0) const { return x_[checked(i, x_, "input")]; }
  const Var& y(Index i = 0) const { return y_[checked(i, y_, "output")]; }

  /// Zeros where no gradient has arrived.
  Var dy(Index i = 0) const;
  bool has_dy(Index i) const { return dy_[checked(i, y_, "output")].has_value(); }

  /// Whether anything needs the gradient of input i. Where nothing does, `bprop` may return an empty Var.
  bool wants(Index i) const { return wanted_[checked(i, x_, "input")]; }

 private:
  Index checked(Index i, const Vars& list, const char* what) const;

  Vars x_, y_, dy_;
  std::vector<bool> wanted_;
};

/// The argument of an op's `batched`: a node's inputs under `vmap`. A *stack* holds a value for each sample, along a
/// new first axis. At least one input varies from sample to sample.
class Stacks {
 public:
  using Lowering = std::function<std::optional<Vars>()>;
  Stacks(Index samples, Vars given, Types inputs, Types outputs, Lowering lowering)
      : samples_(samples),
        given_(std::move(given)),
        inputs_(std::move(inputs)),
        outputs_(std::move(outputs)),
        lowering_(std::move(lowering)) {}

  Index samples() const { return samples_; }

  /// The stack of input i, and of each input. One that does not vary is repeated.
  Var x(Index i = 0) const;
  Vars inputs() const;

  bool varies(Index i) const { return given(i).rank() > x_type(i).rank(); }
  /// The stack of input i if it varies, and else the value that all samples share.
  const Var& given(Index i) const { return given_.at(i); }

  /// The types for one sample, and a shape with the samples' axis put before it.
  const Type& x_type(Index i = 0) const { return inputs_.at(i); }
  const Type& y_type(Index i = 0) const { return outputs_.at(i); }
  Shape stacked(const Shape& shape) const;

  /// The stacks of the outputs, from the op's lowering.
  std::optional<Vars> lowered() const { return lowering_(); }

 private:
  Index samples_;
  Vars given_;
  Types inputs_, outputs_;
  Lowering lowering_;
};

/// A node that is about to be added to a graph that is being rewritten.
struct Match {
  const OpPtr& op;
  const Vars& inputs;
  const Types& outputs;
  /// Whether nothing reads a value but one input of one node.
  const std::function<bool(const Var&)>& used_once;
  const Device& device;
};

/// A rule that may replace a node: it builds Vars of the same types from the node's inputs, or returns nothing.
struct Rewrite {
  const char* name;
  std::optional<Vars> (*replace)(const Match&);
};

namespace detail_ {
template <class Definition>
class OpOf;
}  // namespace detail_

class Op {
 public:
  Op(const Op&) = delete;
  Op& operator=(const Op&) = delete;
  virtual ~Op() = default;

  virtual std::string name() const = 0;

  /// The types of the outputs. It throws if the inputs do not fit.
  virtual Types setup(const Types& inputs) const = 0;

  virtual bool has_kernel(const Types& inputs, const Device& device) const = 0;
  virtual Kernel prepare(Preparation& node) const = 0;

  /// The gradient of each input. Without a result, the engine differentiates the lowering.
  virtual std::optional<Vars> bprop(const Adjoint& adjoint) const = 0;

  /// The same outputs from simpler ops.
  virtual std::optional<Vars> lower(const Vars& inputs) const = 0;

  /// What it does along the axes. Without a result, an axis is followed through its lowering.
  virtual std::optional<AxisRules> axes(const Types& inputs, const Types& outputs) const = 0;

  /// The op that does the same to a part of those axes, and then has these outputs. Null says that this one does.
  virtual OpPtr resized(const Types& outputs) const = 0;

  /// The op that does the same when the axes of all inputs and outputs are put in `order`, or null.
  virtual OpPtr permuted(const Axes& order) const = 0;

  /// The stack of each output, or its plain value if all samples share it. Without a result, `vmap` loops.
  virtual std::optional<Vars> batched(const Stacks& stacks) const = 0;

  /// The body of a C function that does what the kernel does. See docs/c.md.
  virtual std::optional<std::string> c_code(const Types& inputs) const = 0;

  /// Whether both give the same outputs for the same inputs. An op without `==` is not even equal to itself.
  virtual bool equals(const Op& other) const = 0;

  /// Of its type. Passes often ask for that, and comparing two `typeid`s compares their long names.
  const std::size_t type_hash;

 private:
  template <class Definition>
  friend class detail_::OpOf;
  explicit Op(std::size_t hash) : type_hash(hash) {}
};

}  // namespace cotan
