// A function that is composed of many ops can label its result, so that an exporter writes it as one operator. Only a
// graph whose options ask for labels gets them.
#pragma once

#include <cotan/engine/apply.hpp>

namespace cotan::detail {

/// Inputs: the result, and then the function's operands.
struct Label {
  std::string function;
  Axes axes{};
  std::vector<double> numbers{};

  std::string name() const { return function; }
  static Types setup(const Types& inputs) { return {inputs[0]}; }
  static Vars lower(const Vars& inputs) { return {inputs[0]}; }
};

inline Var labelled(const Var& result, Label label, Vars operands) {
  if (!result.graph().options().labels) return result;
  operands.insert(operands.begin(), result);
  return apply(std::move(label), operands);
}

}  // namespace cotan::detail
