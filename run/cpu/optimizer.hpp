// The steps of an optimizer, each of which serves all parameters in one go.
#pragma once

#include <cotan/ops/math/optimizer.hpp>
#include <cotan/run/cpu/isa.hpp>

namespace cotan::cpu {

/// Whether each value times `scale` is finite.
template <Isa, class T>
bool all_finite(const T* values, T scale, Index count);

/// Moves the weights from `first` on. The gradient starts at that element, and is zero if it is null.
template <Isa, class T, class Rule>
void take_step(Rule rule, functors::Factors<double> now, functors::Trained<T> tensors, Index first, Index count);

/// Plain SGD on `count` rows of a table that are listed, each of `row` elements. The gradient has just those.
template <Isa, class T>
void take_step_on_rows(double rate, functors::Trained<T> tensors, const Index* rows, Index count, Index row);

/// The inputs are pairs of a tensor and a scalar. It throws unless all their products are finite.
Kernel prepare_require_finite(Preparation& node, const functors::ExplainCheck& explain);

/// Copies each input to its output.
Kernel prepare_copies(const Preparation& node);

Kernel prepare_update(Preparation& node, const std::vector<functors::UpdateOperands>& operands,
                      const functors::BuiltInRule& rule);

}  // namespace cotan::cpu
