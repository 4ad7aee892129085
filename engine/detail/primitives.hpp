// The ops that the engine recognises. The leaves of a graph are defined here, and the others in ops/.
#pragma once

#include <cotan/engine/apply.hpp>
#include <cotan/engine/primitives.hpp>

namespace cotan::detail {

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
  static Vars batched(const Stacks& s) { return {s.x()}; }
  bool operator==(const Identity&) const = default;
};

struct Transpose {
  Axes order;
  /// Made by the compiler to restore the user's axis order, and put off for as long as later ops can do without.
  bool deferred = false;

  static std::string name() { return "transpose"; }
  Types setup(const Types& inputs) const;
  static bool has_kernel(const Types&) { return true; }
  Kernel prepare(Preparation& node) const;
  Kernel prepare_cuda(Preparation& node) const { return prepare(node); }
  Vars bprop(const Adjoint& adjoint) const;
  Vars batched(const Stacks& s) const;
  bool operator==(const Transpose&) const = default;
};

bool is_cast(const OpPtr& op);
bool is_scan(const OpPtr& op);

Var add(const Var& a, const Var& b);

/// A value that is used T times gets T gradients, and adding those one by one takes T passes over it. Some kinds can
/// be added all at once instead, before they are ever computed alone. ops/gradient/summands.cpp has them.
struct Summand {
  using Kind = std::pair<int, Index>;  // with a size or an axis that they must share

  Kind kind;
  /// How many of that kind are best taken together.
  Index most;
};

std::optional<Summand> as_summand(const Var& gradient);
Var add_summands(const Vars& gradients);

}  // namespace cotan::detail
