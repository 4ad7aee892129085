#include <algorithm>
#include <cotan/engine/axes.hpp>
#include <cotan/engine/error.hpp>

namespace cotan {
namespace {

/// For each type, `axis` if it has that size there. A negative axis counts from the end.
std::vector<int> having(const Types& types, int axis, Index size) {
  std::vector<int> axes;
  for (const Type& type : types) {
    const int own = axis < 0 ? axis + type.rank() : axis;
    axes.push_back(0 <= own && own < type.rank() && type.shape[own] == size ? own : AxisRule::none);
  }
  return axes;
}

}  // namespace

AxisRules broadcast_axes(const Types& inputs, const Types& outputs, std::optional<AxisRule::Merge> merge) {
  Shape whole = outputs[0].shape;
  for (const Type& input : inputs) whole = broadcast_shapes(whole, input.shape);
  AxisRules rules;
  for (int axis = -whole.size(); axis < 0; ++axis) {
    if (whole[axis] == 1) continue;
    AxisRule rule{AxisRule::keeps, having(inputs, axis, whole[axis]), having(outputs, axis, whole[axis])};
    const auto lacking = std::ranges::count(rule.outputs, AxisRule::none);
    if (lacking == 0) rules.push_back(rule);
    if (lacking == std::ssize(outputs) && merge)
      rules.push_back({AxisRule::sums, rule.inputs, rule.outputs, {}, *merge});
  }
  return rules;
}

AxisRules leading_axes(int count, const Types& inputs, const Types& outputs) {
  AxisRules rules;
  for (int axis = 0; axis < count; ++axis) {
    const Index size = outputs[0].shape[axis];
    for (const Type& input : inputs) {
      require(axis >= input.rank() || input.shape[axis] == size || input.shape[axis] == 1, "leading_axes: ", input,
              " has no axis ", axis, " of ", size,
              ". For an input without it, such as weights, write the AxisRule out");
    }
    if (size != 1) rules.push_back({AxisRule::keeps, having(inputs, axis, size), having(outputs, axis, size)});
  }
  return rules;
}

}  // namespace cotan
