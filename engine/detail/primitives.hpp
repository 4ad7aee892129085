// The engine's own ops: the leaves of a graph, and those that only change how a value is seen.
#pragma once

#include <cotan/engine/apply.hpp>
#include <cotan/engine/primitives.hpp>

namespace cotan::detail_ {

/// A node without inputs. A program binds its value to memory, so it has nothing to run.
struct Leaf {
  static Kernel prepare(Preparation&) { return {}; }
  static Kernel prepare_cuda(Preparation&) { return {}; }
};

struct Input : Leaf {
  Input(std::string given_name, const Type& given_type) : label(std::move(given_name)), type(given_type) {}

  std::string label;
  Type type;

  std::string name() const { return "input '" + label + "'"; }
  Types setup(const Types&) const { return {type}; }
};

struct Constant : Leaf {  // NOLINT(bugprone-exception-escape): as for the move of a Tensor
  explicit Constant(Tensor given) : value(std::move(given)) {}

  Tensor value;

  static std::string name() { return "constant"; }
  Types setup(const Types&) const { return {value.type()}; }
  bool operator==(const Constant& other) const { return value == other.value; }
};

/// A parameter's value when a run starts.
struct Read : Leaf {
  explicit Read(Parameter given) : parameter(std::move(given)) {}

  Parameter parameter;

  std::string name() const { return "parameter '" + parameter.name() + "'"; }
  Types setup(const Types&) const { return {parameter.value().type()}; }
};

struct StopGradient {
  static std::string name() { return "stop_gradient"; }
  static Types setup(const Types& inputs) { return inputs; }
  static bool has_kernel(const Types&) { return true; }
  static Kernel prepare(Preparation&) { return {}; }
  static Kernel prepare_cuda(Preparation&) { return {}; }
  static AxisRules axes(const Types& in, const Types& out) { return broadcast_axes(in, out); }
  static Vars batched(const Stacks& s) { return {stop_gradient(s.x())}; }
  StopGradient permuted(const Axes&) const { return *this; }
  bool operator==(const StopGradient&) const = default;
};

/// The same value as another Var, so that a pass can tell their readers apart.
struct Identity {
  static std::string name() { return "identity"; }
  static Types setup(const Types& inputs) { return inputs; }
  static Vars lower(const Vars& inputs) { return inputs; }
  static Vars bprop(const Adjoint& adjoint) { return {adjoint.dy()}; }
  static AxisRules axes(const Types& in, const Types& out) { return broadcast_axes(in, out); }
  static Vars batched(const Stacks& s) { return {s.x()}; }
  bool operator==(const Identity&) const = default;
};

/// It moves no element, so it needs no `axes`: a followed axis is found again by its position in memory.
struct Reshaping {
  Shape shape;

  static std::string name() { return "reshape"; }
  Types setup(const Types& inputs) const;
  static bool has_kernel(const Types&) { return true; }
  static Kernel prepare(Preparation&) { return {}; }
  static Kernel prepare_cuda(Preparation&) { return {}; }
  static Vars bprop(const Adjoint& g) { return {reshape(g.dy(), g.x().shape())}; }
  static Reshaping resized(const Types& out) { return {out[0].shape}; }
  static Vars batched(const Stacks& s) { return {reshape(s.x(), s.stacked(s.y_type().shape))}; }
  bool operator==(const Reshaping&) const = default;
};

struct Broadcast {
  Shape shape;

  static std::string name() { return "broadcast_to"; }
  Types setup(const Types& inputs) const;
  static Vars bprop(const Adjoint& g) { return {g.dy()}; }
  static AxisRules axes(const Types& in, const Types& out) { return broadcast_axes(in, out); }
  static Broadcast resized(const Types& out) { return {out[0].shape}; }
  Vars batched(const Stacks& s) const;
  Broadcast permuted(const Axes& order) const { return {permute(shape, order)}; }
  bool operator==(const Broadcast&) const = default;
};

/// For the `batched` of an op that broadcasts: input i, with its samples on the same axis as the output's.
Var aligned_input(const Stacks& s, Index i);

}  // namespace cotan::detail_
