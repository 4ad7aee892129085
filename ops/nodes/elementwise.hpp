// The op behind every function that makes each element from one element of each operand: arithmetic, predicates,
// `where` and casts.
#pragma once

#include <cotan/engine/apply.hpp>
#include <cotan/ops/elementwise.hpp>
#include <cotan/ops/math/elementwise.hpp>
#include <cotan/ops/math/loop.hpp>

namespace cotan::detail_ {

struct Map {
  using Gradient = Vars (*)(const Adjoint&);

  /// A predicate has no gradient, and only a cast has a `target`.
  template <class Functor>
  static Map of(const char* name, Gradient gradient = nullptr, DType target = {}) {
    return {name, functors::All::position<Functor>(), Functor::signature, gradient, target};
  }

  const char* label;
  std::size_t functor;  // its position in functors::All
  functors::Signature signature;
  Gradient gradient;
  DType target;

  /// Applies the map, in a wider dtype if that of the Vars cannot hold a number among the terms.
  Var of_terms(std::initializer_list<Term> terms) const;

  /// Of one element, in additions.
  int cost() const {
    int additions = 0;
    functors::All::visit(functor, [&](auto known) { additions = known.cost; });
    return additions;
  }

  std::string name() const { return label; }
  Types setup(const Types& inputs) const;
  Vars bprop(const Adjoint& adjoint) const;
  static AxisRules axes(const Types& in, const Types& out) { return broadcast_axes(in, out); }
  Vars batched(const Stacks& s) const;
  Map permuted(const Axes&) const { return *this; }
  bool operator==(const Map& other) const { return functor == other.functor && target == other.target; }
};

template <class Functor>
bool is_map(const OpPtr& op) {
  const auto* map = op_cast<Map>(op);
  return map != nullptr && map->functor == functors::All::position<Functor>();
}

inline bool is_cast(const OpPtr& op) { return is_map<functors::Cast>(op); }

/// x - relu(x). Its gradient at 0 is 1.
Var negative_part(const Var& x);

/// As in C: exact, and with the sign of a.
Var float_remainder(const Var& a, const Var& b);

}  // namespace cotan::detail_
