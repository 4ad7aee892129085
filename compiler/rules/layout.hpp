// Layout choice. An op that wants another axis order transposes its inputs, and restores the user's order with a
// *deferred* transpose. One rule then moves deferred transposes past every op that can work in any order, until they
// cancel against the next op that wants the same. So images stay channels-last between convolutions.
#pragma once

#include <cotan/engine/op.hpp>

namespace cotan::detail {

std::optional<Vars> defer_transposes(const Match& match);

/// Adds `op`, which works on operands with their axes in `order`, to operands and results in the user's order.
Vars apply_in_order(const OpPtr& op, Vars inputs, const Axes& order);

}  // namespace cotan::detail
