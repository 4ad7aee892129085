// A 1x1 convolution without strides or groups is a matrix product.
#include <cotan/compiler/passes.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/engine/primitives.hpp>
#include <cotan/ops/nodes/convolution.hpp>
#include <cotan/ops/nodes/matmul.hpp>

namespace cotan::detail {
namespace {

bool is_pointwise(const ConvolutionSizes& sizes) {
  const Window& window = sizes.window;
  return sizes.groups == 1 && element_count(window.kernel) == 1 && window.output == window.input &&
         std::ranges::count(window.stride, 1) == window.stride.size();
}

/// With a row for each pixel, y = x w'.
Var as_product(Unknown unknown, const Vars& inputs) {
  const auto matrix = [&](int i) {
    return reshape(inputs[i], {inputs[i].size() / inputs[i].size(-1), inputs[i].size(-1)});
  };
  if (unknown == Unknown::y) return apply(MatMul{.transpose_b = true}, matrix(0), matrix(1));
  return apply(MatMul{.transpose_a = unknown == Unknown::w}, matrix(1), matrix(0));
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
    return Vars{
        reshape(as_product(op_cast<Convolution>(node.op)->unknown, inputs), graph.type(node.first_output).shape)};
  }));
}

}  // namespace cotan::detail
