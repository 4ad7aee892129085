#include <cotan/ops/logic.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/nodes/guard.hpp>
#include <cotan/run/cpu/optimizer.hpp>
#include <cotan/run/cuda/kernels.hpp>
#include <cotan/train/detail/finiteness.hpp>

namespace cotan::detail {

void FinitenessCheck::add(const Var& value, const std::string& what, const Term& headroom) {
  const DType dtype = compute_dtype(value.dtype());
  inputs_.insert(inputs_.end(), {cast(value, dtype), cast(headroom.in(value.graph(), dtype), dtype)});
  names_.push_back(message(value.graph().origin(), what));
}

Update FinitenessCheck::update() const {
  const auto explain = [names = names_](Index value, bool finite) {
    return names[value] + (finite ? " is too large for the optimizer's arithmetic, so the step changed nothing. Clip "
                                    "it by value, or scale the loss down"
                                  : " is not finite, so the step changed nothing. The debug option guard_nan names "
                                    "the first op that gives NaN");
  };
  const auto prepare = [explain](Preparation& node) {
    if constexpr (has_cuda) {
      if (node.device.cuda) return cuda::prepare_require_finite(node, explain);
    }
    return cpu::prepare_require_finite(node, explain);
  };
  return {"check", prepare, inputs_};
}

Update FinitenessCheck::guards() const {
  Update check{"check", {}, {}};
  for (std::size_t i = 0; i < names_.size(); ++i) {
    const Var finite = is_finite(inputs_[2 * i] * inputs_[2 * i + 1]);
    const Guard guard{"a check", names_[i] + " is not finite", /*is_of_finiteness=*/true};
    check.inputs.push_back(apply(guard, finite.graph().constant(Tensor()), finite));
  }
  return check;
}

}  // namespace cotan::detail
