#include <cotan/engine/detail/primitives.hpp>
#include <cotan/ops/gradient/masks.hpp>
#include <cotan/ops/nodes/elementwise.hpp>
#include <cotan/ops/nodes/movement.hpp>

namespace cotan::detail_ {
namespace {

/// A comparison rounds the number as the data was rounded, so that 0.1 equals 0.1. Arithmetic on halves is in f32.
bool can_hold(DType dtype, double number, bool compares) {
  if (!is_floating(dtype) || dtype == DType::f64 || !std::isnormal(number)) return true;
  const double size = std::abs(number);
  const bool in_range = dtype == DType::f16 ? 0x1p-14 <= size && size <= 65504
                                            : 0x1p-126 <= size && size <= std::numeric_limits<float>::max();
  return in_range && (compares || !is_half(dtype) || full({}, number, dtype).item() == number);
}

}  // namespace

Var Map::of_terms(std::initializer_list<Term> terms) const {
  const bool compares = signature == functors::Signature::predicate;
  const Term* typed = std::ranges::find_if(terms, [](const Term& term) { return term.var().has_value(); });
  const DType dtype = typed != terms.end() ? typed->var().dtype() : DType::f64;
  DType wide = dtype;
  for (const Term& term : terms) {
    while (!can_hold(wide, term.number(), compares)) wide = is_half(wide) ? DType::f32 : DType::f64;
  }
  if (wide == dtype) return apply(*this, Term::resolve(terms));
  Vars inputs;
  for (const Term& term : terms) inputs.push_back(cast(term.in(typed->var().graph(), wide), wide));
  const Var y = apply(*this, inputs);
  return compares ? y : cast(y, dtype);
}

Types Map::setup(const Types& inputs) const {
  using functors::Signature;
  if (signature == Signature::cast) return {{target, inputs[0].shape}};
  if (signature == Signature::select) {
    require(inputs[0].dtype == DType::boolean, "the mask must be bool, not ", inputs[0].dtype);
    return {{require_same_dtype({inputs[1], inputs[2]}), broadcast_shapes(inputs)}};
  }
  const DType dtype = require_same_dtype(inputs);
  require(signature != Signature::masks || dtype == DType::boolean, "needs bool masks, not ", dtype);
  if (signature == Signature::floats || (signature == Signature::numbers && dtype != DType::i64))
    require_floating(inputs);
  return {{signature == Signature::predicate ? DType::boolean : dtype, broadcast_shapes(inputs)}};
}

Vars Map::bprop(const Adjoint& adjoint) const { return masked_gradients(*this, adjoint); }

Vars Map::batched(const Stacks& s) const {
  Vars inputs = s.inputs();
  for (Index i = 0; i < std::ssize(inputs); ++i) inputs[i] = aligned_input(s, i);
  return {apply(*this, inputs)};
}

}  // namespace cotan::detail_
