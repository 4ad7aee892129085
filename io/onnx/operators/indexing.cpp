// The operators that pick, join or replace elements by their positions.
#include <cotan/engine/detail/shapes.hpp>
#include <cotan/io/onnx/operators/families.hpp>

namespace cotan::detail_::operators {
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

/// Its inputs are those of the SplitToSequence before it, and then its position: see `join_sequences`.
Vars piece_at(N n) {
  const int axis = axis_of(n, 0);
  const Index whole = n.x().size(axis);
  const Index given = n.whole_number(2);
  const std::optional<Tensor> lengths = n.known(1);
  if (!lengths && !n.flag("keepdims", true)) return {select(n.x(), axis, given)};
  const bool listed = lengths && lengths->rank() > 0;
  const Index length = lengths && !listed ? n.whole_number(1) : 1;
  require(length > 0, "its pieces must have a positive length");
  const Index count = listed ? lengths->size() : whole / length + (whole % length != 0 ? 1 : 0);
  require(-count <= given && given < count, "there is no piece ", given, " among ", count);
  const Index position = given < 0 ? given + count : given;
  if (listed) return {split(n.x(), axis, lengths->to_vector<Index>())[position]};
  return {slice(n.x(), axis, {position * length, (position + 1) * length})};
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
  if (const std::string mode = n.text("mode", "constant"); mode != "constant") {
    check_listable(pad(n.x(), before, after).shape());
    return {pad(n.x(), before, after,
                mode == "reflect" ? PadMode::reflect : (mode == "edge" ? PadMode::edge : PadMode::wrap))};
  }
  const std::optional<Tensor> value = n.known(2);
  if (!value || !is_integer(n.x())) return {pad(n.x(), before, after, value ? value->item() : n.number("value", 0))};
  const Var fill = reshape(n.x(2), {});  // which a double could not hold
  return {pad(n.x() - fill, before, after) + fill};
}

Vars triangle(N n) {
  require(n.x().rank() >= 2, "it needs at least two axes");
  const Var diagonal = n.optional(1).has_value() ? reshape(n.x(1), {}) : n.graph.constant(0, DType::i64);
  const Var offsets = positions_along(n.graph, 2, 1, n.x().size(-1)) - positions_along(n.graph, 2, 0, n.x().size(-2));
  return {where(n.flag("upper", true) ? offsets >= diagonal : offsets <= diagonal, n.x(), 0)};
}

Vars one_hot_values(N n) {
  const Index depth = n.whole_number(1);
  const int rank = n.x().rank() + 1;
  const auto axis = static_cast<int>(resolve_axes({n.integer("axis", -1)}, rank)[0]);
  const Shape& shape = n.x().shape();
  const Var index =
      reshape(cast(n.x(), DType::i64), joined(shape.slice(0, axis), prepended(1, shape.slice(axis, rank - 1))));
  const Var is_hot = equal(where(index < 0, index + depth, index), positions_along(n.graph, rank, axis, depth));
  const Var values = reshape(n.x(2), {2});
  return {where(is_hot, select(values, 0, 1), select(values, 0, 0))};
}

/// Unlike for `take_along_axis`, the other axes do not broadcast: the indices may cover just their starts.
Var elements_of(Var x, int axis, V indices) {
  require(indices.rank() == x.rank(), "its indices must have the rank of its data");
  check_listable(x.shape());
  for (const Index other : all_axes(x.rank())) {
    if (other == axis) continue;
    require(indices.size(other) <= x.size(other), "its indices ", indices.shape(), " do not fit its data ", x.shape());
    x = slice(x, other, {0, indices.size(other)});
  }
  return take_along_axis(x, axis, indices);
}

/// Each list in the last axis of `indices` names a slice of x, within the first `batch` axes that both share.
struct Slices {
  Slices(V x, V indices, Index batch) {
    require(0 <= batch && batch < indices.rank() && indices.size(-1) <= x.rank() - batch &&
                indices.shape().slice(0, static_cast<int>(batch)) == x.shape().slice(0, static_cast<int>(batch)),
            "its indices ", indices.shape(), " do not fit its data ", x.shape());
    const auto depth = static_cast<int>(batch + indices.size(-1));
    const Shape table = x.shape().slice(0, depth);
    const Shape lists = indices.shape().slice(0, indices.rank() - 1);
    numbers = broadcast_to(x.graph().constant(0, DType::i64), lists);
    for (int axis = 0; axis < depth; ++axis) {  // the lookup checks each index, and counts a negative one from the end
      const Var position =
          axis < batch ? positions_along(x.graph(), lists.size(), axis, table[axis])
                       : gather(positions_along(x.graph(), 1, 0, table[axis]), 0, select(indices, -1, axis - batch));
      numbers = numbers * table[axis] + position;
    }
    rows = reshape(x, prepended(element_count(table), x.shape().slice(depth, x.rank())));
  }

  /// x with those axes merged, and the number of each slice in it.
  Var rows, numbers;
};

Vars gather_slices(N n) {
  const Slices slices(n.x(), n.x(1), n.integer("batch_dims", 0));
  return {gather(slices.rows, 0, slices.numbers)};
}

/// Each of the updates[count, width] goes into the row of table[rows, width] that numbers[count] gives, in order.
Var scattered(V table, V numbers, V updates, const std::string& reduction) {
  const Index count = listable(numbers.size());
  if (count == 0) return table;
  if (table.dtype() == DType::boolean && reduction != "none")
    return scattered(cast(table, DType::i64), numbers, cast(updates, DType::i64), reduction) > 0;
  if (reduction == "add") return table + segment_sum(updates, numbers, table.size(0));
  const auto combine = [&](V earlier, V later) {
    if (reduction == "none") return later;
    return reduction == "mul" ? earlier * later : (reduction == "max" ? maximum : minimum)(earlier, later);
  };
  // Once they are sorted, a row's updates are a run. Steps of doubling length leave its result in its last place.
  const TopElements sorted = top_k(numbers, count, {.largest = false});
  const auto same_row = [&](Index shift) { return equal(sorted.values, pad(sorted.values, {shift}, {-shift}, -1)); };
  Var values = gather(updates, 0, sorted.indices);
  for (Index step = 1; step < count && reduction != "none"; step *= 2)
    values = where(reshape(same_row(step), {count, 1}), combine(pad(values, {step, 0}, {-step, 0}), values), values);
  const Var ends = segment_sum(where(same_row(-1), 0, arange(table.graph(), count) + 1), sorted.values, table.size(0));
  return where(reshape(ends > 0, {table.size(0), 1}), combine(table, gather(values, 0, ends - 1)), table);
}

Vars scatter_elements(N n) {
  V x = n.x();
  require(n.x(2).shape() == n.x(1).shape(), "its updates must have the shape of its indices");
  const Var all = reshape(positions_along(n.graph, 1, 0, x.size()), x.shape());
  const Var numbers = reshape(elements_of(all, axis_of(n, 0), n.x(1)), {n.x(1).size()});
  const Var updates = reshape(n.x(2), {numbers.size(), 1});
  return {reshape(scattered(reshape(x, {x.size(), 1}), numbers, updates, n.text("reduction", "none")), x.shape())};
}

Vars scatter_slices(N n) {
  const Slices slices(n.x(), n.x(1), 0);
  const Shape each = slices.rows.shape().slice(1, slices.rows.rank());
  const Shape wanted = joined(slices.numbers.shape(), each);
  require(n.x(2).shape() == wanted, "its updates must have the shape ", wanted, ", not ", n.x(2).shape());
  const Index count = slices.numbers.size();
  const Var table = reshape(slices.rows, {slices.rows.size(0), element_count(each)});
  const Var updates = reshape(n.x(2), {count, table.size(1)});
  return {
      reshape(scattered(table, reshape(slices.numbers, {count}), updates, n.text("reduction", "none")), n.x().shape())};
}

}  // namespace

OnnxOperators indexing() {
  const OnnxAttribute reduction{"reduction", {"none", "add", "mul", "max", "min"}};
  return {
      {"Concat", {[](N n) { return Vars{concatenate(n.inputs, n.integer("axis"))}; }, {"axis"}}},
      {"Slice", {sliced, {"starts", "ends", "axes"}, {1, 2, 3, 4}}},
      {"Split", {pieces, {"axis", "split", "num_outputs"}, {1}, std::numeric_limits<int>::max()}},
      {"SequenceAt", {piece_at, {"axis", "keepdims"}, {1, 2}}},
      {"Pad", {padded, {{"mode", {"constant", "reflect", "edge", "wrap"}}, "pads", "value"}, {1, 2, 3}}},
      {"Gather", {[](N n) { return Vars{gather(n.x(), n.integer("axis", 0), n.x(1))}; }, {"axis"}}},
      {"GatherElements", {[](N n) { return Vars{elements_of(n.x(), axis_of(n, 0), n.x(1))}; }, {"axis"}}},
      {"GatherND", {gather_slices, {"batch_dims"}}},
      {"Scatter", {scatter_elements, {"axis"}}},
      {"ScatterElements", {scatter_elements, {"axis", reduction}}},
      {"ScatterND", {scatter_slices, {reduction}}},
      {"Trilu", {triangle, {"upper"}}},
      {"OneHot", {one_hot_values, {"axis"}, {1}}},
  };
}

}  // namespace cotan::detail_::operators
