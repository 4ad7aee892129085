#include <cotan/engine/detail/shapes.hpp>
#include <cotan/ops/cpu/plain.hpp>
#include <cotan/ops/math/elementwise.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/nodes/movement.hpp>

namespace cotan {
namespace {

struct Reshaping {
  Shape shape;

  static std::string name() { return "reshape"; }

  Types setup(const Types& inputs) const {
    Shape result = shape;
    if (Index* open = std::ranges::find(result, -1); open != result.end()) {
      *open = 1;
      require(!result.contains(-1), "only one size of ", shape, " may be -1");
      require(element_count(result) > 0, "the -1 in ", shape, " could stand for any size");
      *open = inputs[0].size() / element_count(result);
    }
    require(element_count(result) == inputs[0].size(), inputs[0].size(), " elements do not fit the shape ", shape);
    return {{inputs[0].dtype, result}};
  }

  static bool has_kernel(const Types&) { return true; }
  static Kernel prepare(Preparation&) { return {}; }
  static Kernel prepare_cuda(Preparation&) { return {}; }
  static Vars bprop(const Adjoint& g) { return {reshape(g.dy(), g.x().shape())}; }
  bool operator==(const Reshaping&) const = default;
};

}  // namespace

Kernel detail::Cast::prepare(Preparation& node) {
  return cpu::broadcasting_kernel(node, on_dtype(node.inputs[0].dtype, [&]<class From>(From) {
                                    return on_dtype(node.outputs[0].dtype, []<class To>(To) -> cpu::TileFunction {
                                      return cpu::plain_tile<functors::Identity, To, From>;
                                    });
                                  }));
}

Vars detail::Cast::bprop(const Adjoint& adjoint) { return {cast(adjoint.dy(), adjoint.x().dtype())}; }

Types detail::Transpose::setup(const Types& inputs) const {
  require(order.size() == inputs[0].rank(), "the order ", order, " must name each of the ", inputs[0].rank(), " axes");
  return {{inputs[0].dtype, permute(inputs[0].shape, resolve_axes(order, order.size()))}};
}

bool detail::Transpose::moves_elements(const Shape& input) const {
  Axes moved;
  for (const Index axis : order) {
    if (input[axis] != 1) moved.push_back(axis);
  }
  return !std::ranges::is_sorted(moved);
}

Kernel detail::Transpose::prepare(Preparation& node) const {
  const Shape& shape = node.inputs[0].shape;
  return moves_elements(shape) ? cpu::prepare_strided_copy(node, permute(strides_of(shape), order)) : Kernel();
}

Vars detail::Transpose::bprop(const Adjoint& adjoint) const { return {transpose(adjoint.dy(), inverse_order(order))}; }

Types detail::Broadcast::setup(const Types& inputs) const {
  require(broadcasts_to(inputs[0].shape, shape), "cannot broadcast to ", shape);
  return {{inputs[0].dtype, shape}};
}

Kernel detail::Broadcast::prepare(Preparation& node) const {
  return cpu::prepare_strided_copy(node, detail::broadcast_strides(node.inputs[0].shape, shape));
}

Var cast(const Operand& x, DType dtype) { return x.dtype() == dtype ? Var(x) : apply(detail::Cast{dtype}, x); }

Var reshape(const Operand& x, const Shape& shape) { return x.shape() == shape ? Var(x) : apply(Reshaping{shape}, x); }

Var flatten(const Operand& x) {
  return reshape(x, {x.size(0), element_count(x.shape().slice(1, std::max(x.rank(), 1)))});
}

Var transpose(const Operand& x, const Axes& order) {
  Axes resolved = order;
  for (Index& axis : resolved) axis += -x.rank() <= axis && axis < 0 ? x.rank() : 0;
  return apply(detail::Transpose{resolved}, x);
}

Var transpose(const Operand& x) {
  x.graph().require(x.rank() >= 2, "transpose(", x.type(), "): needs at least two axes");
  Axes order = all_axes(x.rank());
  std::swap(order[x.rank() - 2], order[x.rank() - 1]);
  return transpose(x, order);
}

Var broadcast_to(const Operand& x, const Shape& shape) {
  return x.shape() == shape ? Var(x) : apply(detail::Broadcast{shape}, x);
}

}  // namespace cotan
