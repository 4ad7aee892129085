// The operators that hold graphs.
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/io/onnx/builder.hpp>
#include <cotan/io/onnx/operators/families.hpp>
#include <cotan/ops/nodes/movement.hpp>
#include <cotan/ops/scan.hpp>

namespace cotan::detail_::operators {
namespace {

Vars subgraph(N n, const char* name, const Vars& inputs, V taken = {}) {
  const onnx::AttributeProto* held = n.attribute(name);
  if (held == nullptr || !held->has_g()) fail("its ", name, " is missing");
  return n.builder.build_inside(held->g(), inputs, taken);
}

// Unless the condition is known now, both branches run.
Vars chosen(N n) {
  require(n.x().dtype() == DType::boolean && n.x().size() == 1, "its condition must be one bool, not ", n.x().type());
  if (made_by<Constant>(n.x()) != nullptr)
    return subgraph(n, n.whole_number(0) != 0 ? "then_branch" : "else_branch", {});
  const Var condition = reshape(n.x(), {});
  Vars results = subgraph(n, "then_branch", {}, condition);
  const Vars others = subgraph(n, "else_branch", {}, ~condition);
  require(types_of(results) == types_of(others), "its branches give (", types_of(results), ") and (", types_of(others),
          "), so the inputs that decide its condition '", n.proto.input(0), "' need values at import");
  for (std::size_t i = 0; i < results.size(); ++i) results[i] = where(condition, results[i], others[i]);
  return results;
}

Vars scanned(N n) {
  require(n.opset >= 9, "it needs opset 9 or later");
  const Index sliced = n.integer("num_scan_inputs");
  require(0 < sliced && sliced <= std::ssize(n.inputs), "it cannot have ", sliced, " inputs to slice");
  const auto states = static_cast<int>(std::ssize(n.inputs) - sliced);
  const auto entry = [&](const char* name, std::size_t i) {
    const auto list = n.integers(name);
    require(!list || i < list->size(), "its ", name, " are too few");
    return list ? (*list)[i] : 0;
  };
  const bool reverse = entry("scan_input_directions", 0) != 0;
  const auto along_scan = [&](V stack, Index backwards) {
    return (backwards != 0) == reverse ? stack : slice(stack, 0, {.step = -1});
  };
  Vars carried;
  Vars stacks;
  for (int i = 0; i < states; ++i) carried.push_back(n.x(i));
  for (int i = 0; i < sliced; ++i) {
    V x = n.x(states + i);
    const Index axis = resolve_axes({entry("scan_input_axes", i)}, x.rank())[0];
    stacks.push_back(along_scan(with_axis_moved(x, axis, 0), entry("scan_input_directions", i)));
  }
  const auto body = [&](Vars inputs, const Vars& slices) {
    inputs.insert(inputs.end(), slices.begin(), slices.end());
    const Vars made = subgraph(n, "body", inputs);
    require(std::ssize(made) >= states, "its body gives too few outputs");
    return Scanned{{made.begin(), made.begin() + states}, {made.begin() + states, made.end()}};
  };
  Scanned result = scan(body, carried, stacks, {.reverse = reverse});
  for (std::size_t i = 0; i < result.outputs.size(); ++i) {
    const Var stack = along_scan(result.outputs[i], entry("scan_output_directions", i));
    result.carried.push_back(with_axis_moved(stack, 0, resolve_axes({entry("scan_output_axes", i)}, stack.rank())[0]));
  }
  return result.carried;
}

}  // namespace

OnnxOperators control() {
  constexpr int any = std::numeric_limits<int>::max();
  return {{"If", {chosen, {"then_branch", "else_branch"}, {}, any}},
          {"Scan",
           {scanned,
            {"body", "num_scan_inputs", "scan_input_axes", "scan_input_directions", "scan_output_axes",
             "scan_output_directions"},
            {},
            any}}};
}

}  // namespace cotan::detail_::operators
