#include <cotan/compiler/passes.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/nodes/convolution.hpp>
#include <cotan/ops/nodes/matmul.hpp>
#include <map>

namespace cotan::detail {
namespace {

struct PackFilters {
  Convolution reader;
  Types operands;  // of the reader, without packing
  Isa isa;

  static std::string name() { return "pack"; }
  cpu::Algorithm algorithm() const { return reader.chosen.value().algorithm; }
  Types setup(const Types& inputs) const {
    return {cpu::packed_filters_type(reader.sizes(operands), algorithm(), inputs[0].dtype, isa)};
  }
  Kernel prepare(Preparation& node) const {
    return cpu::prepare_pack_filters(node, reader.sizes(operands), algorithm());
  }
  /// The batch and the size of the images do not matter. The gradient of x orders the taps by the window's phases.
  bool operator==(const PackFilters& other) const {
    const auto layout = [](const PackFilters& op) {
      const ConvolutionSizes sizes = op.reader.sizes(op.operands);
      const Window& window = sizes.window;
      return std::tuple(op.reader.chosen, op.isa, sizes.unknown, sizes.groups, window.stride, window.dilation,
                        sizes.unknown == Unknown::x ? window.before : Dims());
    };
    return layout(*this) == layout(other);
  }
};

bool is_pointwise(const ConvolutionSizes& sizes) {
  const Window& window = sizes.window;
  return sizes.groups == 1 && element_count(window.kernel) == 1 && window.output == window.input &&
         std::ranges::count(window.stride, 1) == window.stride.size();
}

/// With a row for each pixel, y = x w'.
Var as_product(const ConvolutionSizes& sizes, const Vars& inputs) {
  const auto matrix = [&](int i) {
    return reshape(inputs[i], {inputs[i].size() / inputs[i].size(-1), inputs[i].size(-1)});
  };
  if (sizes.unknown == Unknown::y) return apply(MatMul{.transpose_b = true}, matrix(0), matrix(1));
  return apply(MatMul{.transpose_a = sizes.unknown == Unknown::w}, matrix(1), matrix(0));
}

/// Weights that serve many convolutions of one size are packed once.
using PackedFilters = std::multimap<Id, Var>;

Var packed_by(const PackFilters& op, const Var& weights, PackedFilters& known) {
  for (auto [next, end] = known.equal_range(weights.id()); next != end; ++next) {
    if (*made_by<PackFilters>(next->second) == op) return next->second;
  }
  return known.emplace(weights.id(), apply(op, weights))->second;
}

Var with_choice(Convolution op, Vars inputs, const Device& device, PackedFilters& known) {
  const Types operands = types_of(inputs);
  Var& weights = inputs[weights_input(op.unknown)];
  op.chosen = {cpu::algorithm_for(op.sizes(operands), weights.dtype(), device),
               op.unknown == Unknown::w ? op.shape : weights.shape()};
  if (op.unknown != Unknown::w) weights = packed_by({op, operands, device.isa}, weights, known);
  return apply(op, inputs);
}

}  // namespace

Computation choose_convolutions(const Computation& computation, const CompileOptions& options) {
  const Graph& graph = computation.graph();
  if (options.device.cuda || !has_op<Convolution>(graph)) return computation;
  const Graph target = empty_like(graph);
  PackedFilters packed;
  return computation.with_roots(
      transform(computation.roots(), target, [&](const Node& node, const Vars& inputs) -> Vars {
        const auto* op = op_cast<Convolution>(node.op);
        const Type& type = graph.type(node.first_output);
        if (op == nullptr || op->chosen || std::min({inputs[0].size(), inputs[1].size(), type.size()}) == 0)
          return target.add(node.op, inputs);
        const ConvolutionSizes sizes = op->sizes(types_of(inputs));
        if (is_pointwise(sizes) && is_enabled(options.rewrites, "pointwise"))
          return {reshape(as_product(sizes, inputs), type.shape)};
        if (!packs(options)) return target.add(node.op, inputs);
        return {with_choice(*op, inputs, options.device, packed)};
      }));
}

}  // namespace cotan::detail
