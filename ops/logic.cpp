#include <cotan/engine/detail/primitives.hpp>
#include <cotan/ops/cpu/plain.hpp>
#include <cotan/ops/cuda/kernels.hpp>
#include <cotan/ops/logic.hpp>
#include <cotan/ops/math/dtypes.hpp>
#include <cotan/ops/math/elementwise.hpp>

namespace cotan {
namespace {

namespace f = functors;

template <class Functor>
struct Predicate {
  const char* label;
  bool on_masks = false;

  std::string name() const { return label; }

  Types setup(const Types& inputs) const {
    const DType dtype = require_same_dtype(inputs);
    require(!on_masks || dtype == DType::boolean, "needs bool masks, not ", dtype);
    return {{DType::boolean, broadcast_shapes(inputs)}};
  }

  static Kernel prepare(Preparation& node) {
    return cpu::broadcasting_kernel(node, on_computed_dtype(node.inputs[0].dtype, []<class T>(T) -> cpu::TileFunction {
                                      if constexpr (Functor::arity == 1) {
                                        return cpu::plain_tile<Functor, bool, T>;
                                      } else {
                                        return cpu::plain_tile<Functor, bool, T, T>;
                                      }
                                    }));
  }

  static Kernel prepare_cuda(Preparation& node) { return cuda::prepare_predicate<Functor>(node); }
  Predicate permuted(const Axes&) const { return *this; }
  bool operator==(const Predicate&) const { return true; }
};

struct Where {
  static std::string name() { return "where"; }

  static Types setup(const Types& inputs) {
    require(inputs[0].dtype == DType::boolean, "the mask must be bool, not ", inputs[0].dtype);
    return {{require_same_dtype({inputs[1], inputs[2]}), broadcast_shapes(inputs)}};
  }

  static Kernel prepare(Preparation& node) {
    return cpu::broadcasting_kernel(node, on_computed_dtype(node.outputs[0].dtype, []<class T>(T) -> cpu::TileFunction {
                                      return cpu::plain_tile<f::Select, T, bool, T, T>;
                                    }));
  }

  static Kernel prepare_cuda(Preparation& node) { return cuda::prepare_where(node); }
  static Vars bprop(const Adjoint& g) { return {{}, where(g.x(0), g.dy(), 0), where(g.x(0), 0, g.dy())}; }
  Where permuted(const Axes&) const { return *this; }
  bool operator==(const Where&) const = default;
};

}  // namespace

Var operator<(const Term& a, const Term& b) { return apply(Predicate<f::Less>{"less"}, Term::resolve({a, b})); }

Var operator<=(const Term& a, const Term& b) {
  return apply(Predicate<f::LessEqual>{"less or equal"}, Term::resolve({a, b}));
}

Var operator>(const Term& a, const Term& b) { return b < a; }
Var operator>=(const Term& a, const Term& b) { return b <= a; }

Var equal(const Term& a, const Term& b) { return apply(Predicate<f::Equal>{"equal"}, Term::resolve({a, b})); }

Var not_equal(const Term& a, const Term& b) { return ~equal(a, b); }
Var is_finite(const Operand& x) { return apply(Predicate<f::IsFinite>{"is_finite"}, x); }

Var operator~(const Operand& mask) { return apply(Predicate<f::Not>{"not", true}, mask); }
Var operator&(const Operand& a, const Operand& b) { return apply(Predicate<f::And>{"and", true}, a, b); }
Var operator|(const Operand& a, const Operand& b) { return apply(Predicate<f::Or>{"or", true}, a, b); }

Var where(const Operand& mask, const Term& if_true, const Term& if_false) {
  mask.graph().require(if_true.var().has_value() || if_false.var().has_value(),
                       "where: one of the two choices must be a Var, to give the dtype");
  const Vars choices = Term::resolve({if_true, if_false});
  return apply(Where{}, mask, choices[0], choices[1]);
}

}  // namespace cotan
