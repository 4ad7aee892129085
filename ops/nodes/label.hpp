// A function that is composed of many ops can label its result, so that an exporter writes it as one operator. Only a
// graph for export gets labels.
#pragma once

#include <cotan/engine/apply.hpp>
#include <cotan/engine/detail/context.hpp>

namespace cotan::detail_ {

/// Inputs: the results, and then the function's operands.
template <class Function>
struct Label {
  Function function;
  int results;

  static std::string name() { return Function::name; }
  Types setup(const Types& inputs) const { return {inputs.begin(), inputs.begin() + results}; }
  Vars lower(const Vars& inputs) const { return {inputs.begin(), inputs.begin() + results}; }
};

template <class Function>
Vars labelled(const Vars& results, Function function, Vars operands) {
  if (!is_for_export(results[0].graph())) return results;
  operands.insert(operands.begin(), results.begin(), results.end());
  return apply_all(Label<Function>{std::move(function), static_cast<int>(results.size())}, operands);
}

/// Operands: x, the scale and the shift.
struct LayerNormFunction {
  static constexpr const char* name = "layer_norm";
  Index first_axis;
  double epsilon;
};

/// Operands: x, and for each channel the scale, the shift, the mean and the variance.
struct BatchNormFunction {
  static constexpr const char* name = "batch_norm_inference";
  Axes reduced;
  double epsilon, batch_weight;
};

/// One layer and direction of a recurrent layer. Results: the outputs [steps, samples, width] and the final states.
/// Operands: x, the two weights, the two biases, the initial states, and perhaps the lengths.
struct RecurrentFunction {
  enum Gates : std::uint8_t { rnn = 1, gru = 3, lstm = 4 };

  static constexpr const char* name = "recurrence";
  Gates gates;
  bool relu, reverse;
};

}  // namespace cotan::detail_
