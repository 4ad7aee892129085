// The operators that pick, join or replace elements by their positions.
#include <cotan/io/onnx/operators/families.hpp>

namespace cotan::detail::operators {
namespace {

Vars sliced(N n) {
  const Dims starts = n.dims("starts", 1);
  const Dims ends = n.dims("ends", 2);
  const Axes axes = resolve_axes(n.dims("axes", 3, all_axes(starts.size())), n.x().rank());
  const Dims steps = n.dims("steps", 4, Dims::filled(starts.size(), 1));
  require(ends.size() == starts.size() && axes.size() == starts.size() && steps.size() == starts.size(),
          "its starts, ends, axes and steps must be equally many");
  Var y = n.x();
  // Unlike Python's, a start before the first element is moved to it in either direction.
  for (int i = 0; i < axes.size(); ++i)
    y = slice(y, axes[i], {std::max(starts[i], -y.size(axes[i])), ends[i], steps[i]});
  return {y};
}

Vars pieces(N n) {
  const Index axis = n.integer("axis", 0);
  if (const auto sizes = n.integers("split", 1)) return split(n.x(), axis, *sizes);
  const Index count = n.proto.output_size();
  require(count > 0 && n.integer("num_outputs", count) == count, "its num_outputs is not its count of outputs");
  const Index size = (n.x().size(axis) + count - 1) / count;
  Vars all;
  for (Index i = 0; i < count; ++i) all.push_back(slice(n.x(), axis, {i * size, (i + 1) * size}));
  return all;
}

Vars padded(N n) {
  const std::vector<Index> pads = n.integers("pads", 1).value_or(std::vector<Index>());
  const Axes axes = resolve_axes(n.dims("axes", 3, all_axes(n.x().rank())), n.x().rank());
  require(std::ssize(pads) == Index{2} * axes.size(), "it needs two pads for each of its ", axes.size(), " axes");
  Dims before = Dims::filled(n.x().rank(), 0);
  Dims after = before;
  for (int i = 0; i < axes.size(); ++i) {
    before[axes[i]] = pads[i];
    after[axes[i]] = pads[i + axes.size()];
  }
  const std::optional<Tensor> value = n.known(2);
  if (!value || !is_integer(n.x())) return {pad(n.x(), before, after, value ? value->item() : n.number("value", 0))};
  const Var fill = reshape(n.x(2), {});  // which a double could not hold
  return {pad(n.x() - fill, before, after) + fill};
}

}  // namespace

OnnxOperators indexing() {
  return {
      {"Concat", {[](N n) { return Vars{concatenate(n.inputs, n.integer("axis"))}; }, {"axis"}}},
      {"Slice", {sliced, {"starts", "ends", "axes"}, {1, 2, 3, 4}}},
      {"Split", {pieces, {"axis", "split", "num_outputs"}, {1}, std::numeric_limits<int>::max()}},
      {"Pad", {padded, {{"mode", {"constant"}}, "pads", "value"}, {1, 2, 3}}},
      {"Gather", {[](N n) { return Vars{gather(n.x(), n.integer("axis", 0), n.x(1))}; }, {"axis"}}},
  };
}

}  // namespace cotan::detail::operators
