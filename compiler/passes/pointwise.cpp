// A convolution without groups is a matrix product if it is 1x1 without strides, or if its one window is the image.
#include <cotan/compiler/passes.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/engine/primitives.hpp>
#include <cotan/ops/nodes/convolution.hpp>
#include <cotan/ops/nodes/matmul.hpp>

namespace cotan::detail_ {
namespace {

bool is_pointwise(const ConvolutionSizes& sizes) {
  const Window& window = sizes.window;
  const auto has_only = [](const Dims& list, Index value) { return std::ranges::count(list, value) == list.size(); };
  const bool has_one_tap = has_only(window.kernel, 1) && window.output == window.input && has_only(window.stride, 1);
  const bool has_one_window = window.kernel == window.input && has_only(window.output, 1) &&
                              has_only(window.dilation, 1) && has_only(window.before, 0);
  return sizes.groups == 1 && (has_one_tap || has_one_window);
}

/// With a row for each window, y = x w'.
Var as_product(const ConvolutionSizes& sizes, const Vars& inputs) {
  const auto matrix = [&](int i) {
    const bool is_y = i == 1 && sizes.unknown != Unknown::y;
    const Index columns = is_y ? sizes.outputs : element_count(sizes.window.kernel) * sizes.inputs;
    return reshape(inputs[i], {inputs[i].size() / columns, columns});
  };
  if (sizes.unknown == Unknown::y) return apply(MatMul{.transpose_b = true}, matrix(0), matrix(1));
  return apply(MatMul{.transpose_a = sizes.unknown == Unknown::w}, matrix(1), matrix(0));
}

}  // namespace

Computation multiply_pointwise(const Computation& computation) {
  const Graph& graph = computation.graph();
  const auto applies = [&](const Node& node) {
    const auto* op = op_cast<Convolution>(node.op);
    return op != nullptr && is_pointwise(op->sizes(graph.input_types(node))) &&
           std::ranges::all_of(node.inputs, [&](Id input) { return graph.type(input).size() > 0; });
  };
  if (!has_node(graph, applies)) return computation;
  const Graph rebuilt = empty_like(graph);
  return computation.with_roots(transform(computation.roots(), rebuilt, [&](const Node& node, const Vars& inputs) {
    if (!applies(node)) return rebuilt.add(node.op, inputs);
    return Vars{reshape(as_product(op_cast<Convolution>(node.op)->sizes(types_of(inputs)), inputs),
                        graph.type(node.first_output).shape)};
  }));
}

}  // namespace cotan::detail_
