// The operators that make constants, or give the same elements another shape.
#include <cmath>
#include <cotan/io/onnx/operators/families.hpp>
#include <cotan/ops/activation.hpp>

namespace cotan::detail_::operators {
namespace {

/// The shape as a matrix whose rows start at `axis`, which may be the rank.
Shape as_matrix(V x, Index axis) {
  const int middle = axis == x.rank() ? x.rank() : static_cast<int>(resolve_axes({axis}, x.rank())[0]);
  return {element_count(x.shape().slice(0, middle)), element_count(x.shape().slice(middle, x.rank()))};
}

OnnxOperator normalized(Var (*function)(const Operand&, Index)) {
  const auto build = [=](N n) -> Vars {
    if (n.opset >= 13) return {function(n.x(), n.integer("axis", -1))};
    return {reshape(function(reshape(n.x(), as_matrix(n.x(), n.integer("axis", 1))), 1), n.x().shape())};
  };
  return {build, {"axis"}};
}

Vars constant(N n) {
  require(n.proto.attribute_size() == 1, "it must have one value");
  const onnx::AttributeProto& value = n.proto.attribute(0);
  if (value.name() == "value_int") return {n.graph.constant(Tensor({}, {value.i()}))};
  if (value.name() == "value_float") return {n.graph.constant(Tensor({}, {value.f()}))};
  if (value.name() == "value_ints") return {n.graph.constant(Tensor({value.ints_size()}, value.ints()))};
  if (value.name() == "value_floats") return {n.graph.constant(Tensor({value.floats_size()}, value.floats()))};
  return {n.graph.constant(from_onnx(value.t()))};
}

Vars constant_of_shape(N n) {
  const onnx::AttributeProto* value = n.attribute("value");
  return {broadcast_to(n.graph.constant(value != nullptr ? from_onnx(value->t()).reshaped({}) : zeros({})),
                       n.dims("sizes", 0))};
}

Vars range(N n) {
  const auto scalar = [&](int i) { return n.known(i).value_or(Tensor()).reshaped({}); };
  const auto list = [&](auto start, double count, auto step) {
    require(count <= 0x1p24, "it would have ", count, " elements");
    return Vars{n.graph.constant(generate({n.x().dtype(), {static_cast<Index>(count)}}, [=](Index i) {
      return static_cast<decltype(start)>(start + step * static_cast<decltype(step)>(i));
    }))};
  };
  const double step = scalar(2).item();
  require(step != 0, "its step is 0");
  if (!is_integer(n.x()))
    return list(scalar(0).item(), std::max(std::ceil((scalar(1).item() - scalar(0).item()) / step), 0.0), step);
  using Word = std::uint64_t;  // in which the distance cannot overflow
  const auto whole = [&](int i) { return scalar(i).to_vector<Index>()[0]; };
  const Index low = whole(step > 0 ? 0 : 1);
  const Index high = whole(step > 0 ? 1 : 0);
  const auto delta = static_cast<Word>(whole(2));
  const Word count = low < high ? (static_cast<Word>(high) - low - 1) / (step > 0 ? delta : -delta) + 1 : 0;
  return list(whole(0), static_cast<double>(count), delta);
}

Vars shape_of(N n) {
  const int rank = n.x().rank();
  const auto place = [&](Index given) {
    return static_cast<int>(std::clamp<Index>(given < 0 ? given + rank : given, 0, rank));
  };
  const int start = place(n.integer("start", 0));
  const Shape sizes = n.x().shape().slice(start, std::max(start, place(n.integer("end", rank))));
  return {n.graph.constant(Tensor({sizes.size()}, std::span(sizes.begin(), sizes.end())))};
}

Vars reshaped(N n) {
  Shape shape = n.dims("sizes", 1);
  for (int axis = 0; axis < shape.size() && !n.flag("allowzero"); ++axis) {
    if (shape[axis] == 0) shape[axis] = n.x().size(axis);
  }
  return {reshape(n.x(), shape)};
}

Vars squeezed(N n) {
  Axes ones;
  for (const Index axis : all_axes(n.x().rank())) {
    if (n.x().size(axis) == 1) ones.push_back(axis);
  }
  return {reshape(n.x(), reduced_shape(n.x().shape(), n.dims("axes", 1, ones), /*keep_axes=*/false))};
}

Vars unsqueezed(N n) {
  const Axes given = n.dims("axes", 1);
  const Axes added = resolve_axes(given, n.x().rank() + given.size());
  Shape shape;
  const Index* next = n.x().shape().begin();
  for (const Index axis : all_axes(n.x().rank() + given.size())) shape.push_back(added.contains(axis) ? 1 : *next++);
  return {reshape(n.x(), shape)};
}

Vars transposed(N n) {
  Axes reversed = all_axes(n.x().rank());
  std::ranges::reverse(reversed);
  return {transpose(n.x(), n.dims("perm", -1, reversed))};
}

// Both see the channels as [row in a block, column in a block, channel], or in the mode CRD with the channel first.

Index block_size(N n) {
  const Index block = n.integer("blocksize");
  require(n.x().rank() == 4 && block > 0, "it needs images with two spatial axes, and a positive blocksize");
  return block;
}

Vars depth_to_space(N n) {
  const Index block = block_size(n);
  const Shape& in = n.x().shape();
  const Index channels = in[1] / element_count({block, block});
  const Var blocks = n.text("mode", "DCR") == "DCR"
                         ? transpose(reshape(n.x(), {in[0], block, block, channels, in[2], in[3]}), {0, 3, 4, 1, 5, 2})
                         : transpose(reshape(n.x(), {in[0], channels, block, block, in[2], in[3]}), {0, 1, 4, 2, 5, 3});
  return {reshape(blocks, {in[0], channels, element_count({in[2], block}), element_count({in[3], block})})};
}

Vars space_to_depth(N n) {
  const Index block = block_size(n);
  const Shape& in = n.x().shape();
  const Var blocks = reshape(n.x(), {in[0], in[1], in[2] / block, block, in[3] / block, block});
  const Axes order = n.text("mode", "DCR") == "DCR" ? Axes{0, 3, 5, 1, 2, 4} : Axes{0, 1, 3, 5, 2, 4};
  return {
      reshape(transpose(blocks, order), {in[0], element_count({in[1], block, block}), in[2] / block, in[3] / block})};
}

}  // namespace

OnnxOperators shapes() {
  return {
      {"Softmax", normalized(softmax)},
      {"LogSoftmax", normalized(log_softmax)},
      {"Constant", {constant, {"value", "value_int", "value_ints", "value_float", "value_floats"}}},
      {"ConstantOfShape", {constant_of_shape, {"value"}, {0}}},
      {"Range", {range, {"stash_type"}, {0, 1, 2}}},
      {"Shape", {shape_of, {"start", "end"}}},
      {"Size", {[](N n) { return Vars{n.graph.constant(Tensor({}, {n.x().size()}))}; }}},
      {"Reshape", {reshaped, {"allowzero"}, {1}}},
      {"Flatten", {[](N n) { return Vars{reshape(n.x(), as_matrix(n.x(), n.integer("axis", 1)))}; }, {"axis"}}},
      {"Squeeze", {squeezed, {"axes"}, {1}}},
      {"Unsqueeze", {unsqueezed, {"axes"}, {1}}},
      {"Expand",
       {[](N n) { return Vars{broadcast_to(n.x(), broadcast_shapes(n.x().shape(), n.dims("sizes", 1)))}; }, {}, {1}}},
      {"Transpose", {transposed, {"perm"}}},
      {"DepthToSpace", {depth_to_space, {"blocksize", {"mode", {"DCR", "CRD"}}}}},
      {"SpaceToDepth", {space_to_depth, {"blocksize", {"mode", {"DCR", "CRD"}}}}},
      {"Tile", {[](N n) { return Vars{tile(n.x(), n.dims("repeats", 1))}; }, {}, {1}}},
  };
}

}  // namespace cotan::detail_::operators
