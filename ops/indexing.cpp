#include <cotan/engine/detail/checked.hpp>
#include <cotan/engine/detail/context.hpp>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/scope.hpp>
#include <cotan/engine/detail/shapes.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/nodes/indexing.hpp>
#include <cotan/ops/nodes/movement.hpp>

namespace cotan {

using detail_::Gather;
using detail_::InsertSlices;
using detail_::Region;
using detail_::Slice;

namespace {

Index resolved_axis(const char* name, const Var& x, Index axis, int new_axes = 0) {
  return detail_::checked(name, {x}, [&] { return resolve_axes({axis}, x.rank() + new_axes)[0]; });
}

/// `shape` with `middle` in the place of the axes from `first` up to `last`.
Shape spliced(const Shape& shape, Index first, Index last, const Shape& middle) {
  return joined(joined(shape.slice(0, static_cast<int>(first)), middle),
                shape.slice(static_cast<int>(last), shape.size()));
}

Region along(int rank, Index axis, Index start, Index step = 1) {
  Region region{Dims::filled(rank, 0), Dims::filled(rank, 1)};
  region.start[axis] = start;
  region.step[axis] = step;
  return region;
}

/// The pieces as Vars. Each number is spread over the shape that `shape_beside` gives for the first Var.
Vars with_numbers_spread(std::initializer_list<Term> pieces, const std::function<Shape(const Var&)>& shape_beside) {
  Vars vars = Term::resolve(pieces);
  const Var& first = std::ranges::find_if(pieces, &Var::has_value, &Term::var)->var();
  for (std::size_t i = 0; i < vars.size(); ++i) {
    if (std::data(pieces)[i].is_number()) vars[i] = broadcast_to(vars[i], shape_beside(first));
  }
  return vars;
}

}  // namespace

std::optional<detail_::SparseRows> detail_::sum_rows(const Var& gradient) {
  const auto* scatter = made_by<Gather>(gradient);
  if (scatter == nullptr || !scatter->scatter_to || scatter->axis != 0) return std::nullopt;
  const Var values = gradient.input(0);
  if (values.size() == 0 || values.size() >= gradient.size()) return std::nullopt;
  const Graph::Scope scope(gradient.graph(), gradient.node().origin);
  const Vars both = gradient.graph().add(make_op(SumRows{*scatter}), {values, gradient.input(1)});
  return {{both[0], both[1]}};
}

Vars Slice::bprop(const Adjoint& g) const {
  return {apply(InsertSlices{InsertSlices::Kind::sum, {region}, g.x().shape()}, g.dy())};
}

AxisRules Slice::axes(const Types& in, const Types&) const {
  AxisRules rules;
  for (int axis = 0; axis < shape.size(); ++axis) {
    const Index start = region.start[axis];
    if (region.step[axis] < 0) continue;
    const bool whole = shape[axis] == in[0].shape[axis];
    rules.push_back({whole ? AxisRule::keeps : AxisRule::slides, {axis}, {axis}, {{start, start, region.step[axis]}}});
  }
  return rules;
}

std::string InsertSlices::name() const {
  constexpr std::array names{"concatenate", "pad", "slice gradient"};
  return names.at(static_cast<std::size_t>(kind));
}

bool InsertSlices::is_disjoint(const Types& pieces) const {
  if (kind != Kind::sum || regions.size() == 1) return true;
  const Dims& first = regions[0].start;
  const Index axis = std::ranges::mismatch(first, regions[1].start).in1 - first.begin();
  if (axis == first.size()) return false;
  std::vector<std::pair<Index, Index>> spans;
  for (const Region& region : regions) {
    const Index last = region.start[axis] + (pieces[spans.size()].shape[axis] - 1) * region.step[axis];
    spans.emplace_back(std::minmax(region.start[axis], last));
  }
  std::ranges::sort(spans);
  return std::ranges::adjacent_find(spans, [](const auto& a, const auto& b) { return a.second >= b.first; }) ==
         spans.end();
}

Vars InsertSlices::bprop(const Adjoint& g) const {
  Vars gradients;
  for (const Var& piece : g.inputs())
    gradients.push_back(apply(Slice{regions[gradients.size()], piece.shape()}, g.dy()));
  return gradients;
}

AxisRules InsertSlices::axes(const Types& in, const Types&) const {
  AxisRules rules;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (std::ranges::any_of(regions, [&](const Region& region) { return region.step[axis] < 0; })) continue;
    const bool whole = std::ranges::all_of(in, [&](const Type& piece) { return piece.shape[axis] == shape[axis]; });
    rules.push_back({whole ? AxisRule::keeps : AxisRule::slides, std::vector(in.size(), axis), {axis}});
    for (const auto& [start, step] : regions)
      rules.back().windows.push_back({step[axis] - 1 - start[axis], -start[axis], 1, step[axis]});
  }
  return rules;
}

Vars InsertSlices::batched(const Stacks& s) const {
  InsertSlices all{kind, {}, s.stacked(shape), fill};
  for (const Region& region : regions) all.regions.push_back(region.stacked());
  return {apply(std::move(all), s.inputs())};
}

InsertSlices InsertSlices::permuted(const Axes& order) const {
  InsertSlices result{kind, {}, permute(shape, order), fill};
  for (const Region& region : regions) result.regions.push_back(region.permuted(order));
  return result;
}

Types Gather::setup(const Types& inputs) const {
  require(inputs[1].dtype == DType::i64, "the indices must be i64, not ", inputs[1].dtype);
  return {{inputs[0].dtype, scatter_to ? *scatter_to : spliced(inputs[0].shape, axis, axis + 1, inputs[1].shape)}};
}

detail_::Lookup Gather::lookup(const Types& inputs) const {
  const Shape table = scatter_to.value_or(inputs[0].shape);
  return {.outer = element_count(table.slice(0, static_cast<int>(axis))),
          .size = table[axis],
          .inner = strides_of(table)[axis],
          .count = inputs[1].size(),
          .lowest = allow_negative ? -table[axis] : 0,
          .scatter = scatter_to.has_value()};
}

Vars Gather::bprop(const Adjoint& g) const {
  return {apply(Gather{axis, allow_negative, scatter_to ? std::nullopt : std::optional(g.x().shape())}, g.dy(), g.x(1)),
          {}};
}

// The list has the table's axes, with those of the indices in the place of `axis`.
AxisRules Gather::axes(const Types& in, const Types& out) const {
  constexpr int none = AxisRule::none;
  const int indices = in[1].rank();
  AxisRules rules;
  for (int of_list = 0; of_list < (scatter_to ? in : out)[0].rank(); ++of_list) {
    const auto past = static_cast<int>(of_list - axis);
    const int of_indices = 0 <= past && past < indices ? past : none;
    const int beside = past < 0 ? of_list : of_list - indices + 1;
    const int of_table = of_indices == none ? beside : none;
    rules.push_back(
        scatter_to ? AxisRule{of_table == none ? AxisRule::sums : AxisRule::keeps, {of_list, of_indices}, {of_table}}
                   : AxisRule{AxisRule::keeps, {of_table, of_indices}, {of_list}});
  }
  return rules;
}

Gather Gather::resized(const Types& out) const {
  return {axis, allow_negative, scatter_to ? std::optional(out[0].shape) : std::nullopt, label};
}

std::optional<Vars> Gather::batched(const Stacks& s) const {
  if (!s.varies(1)) {
    const std::optional<Shape> tables = scatter_to ? std::optional(s.stacked(*scatter_to)) : std::nullopt;
    return Vars{apply(Gather{axis + 1, allow_negative, tables, label}, s.x(0), s.given(1))};
  }
  if (scatter_to || s.varies(0)) return std::nullopt;
  return Vars{detail_::with_axis_moved(apply(*this, s.given(0), s.x(1)), axis, 0)};
}

Var slice(const Operand& x, Index axis, const Range& range) {
  axis = resolved_axis("slice", x, axis);
  x.graph().require(range.step != 0, "slice(", x.type(), "): the step must not be 0");
  const Index size = x.size(axis);
  const Index step = std::clamp(range.step, -size - 1, size + 1);
  const Index lowest = step > 0 ? 0 : -1;
  const auto place = [&](std::optional<Index> given, bool at_lowest) {
    if (!given) return at_lowest ? lowest : lowest + size;
    return std::clamp(*given < 0 ? *given + size : *given, lowest, lowest + size);
  };
  const Index start = place(range.start, step > 0);
  Shape shape = x.shape();
  shape[axis] = std::max<Index>(0, (place(range.stop, step < 0) - start + step - (step > 0 ? 1 : -1)) / step);
  Slice op{along(x.rank(), axis, start, step), shape};
  if (shape == x.shape() && step == 1) {
    if (!range.stop || !detail_::context_of(x.graph()).has_padding) return x;
    op.whole_axis = static_cast<int>(axis);
  }
  return apply(op, x);
}

Var select(const Operand& x, Index axis, Index position) {
  const Index size = x.size(resolved_axis("select", x, axis));
  x.graph().require(-size <= position && position < size, "select(", x.type(), "): position ", position,
                    " is outside axis ", axis);
  const Index start = position < 0 ? position + size : position;
  return reshape(slice(x, axis, {start, start + 1}), reduced_shape(x.shape(), {axis}, /*keep_axes=*/false));
}

const Var Var::operator[](Position position) const {  // NOLINT(readability-const-return-type): as declared
  return select(Operand(*this, position.line), 0, position.index);
}

Vars split(const Operand& x, Index axis, const std::vector<Index>& sizes) {
  const Index whole = x.size(resolved_axis("split", x, axis));
  Vars pieces;
  Index start = 0;
  for (const Index size : sizes) {
    x.graph().require(0 <= size && size <= whole - start, "split(", x.type(), "): a piece of ", size,
                      " does not fit the ", whole - start, " that are left");
    pieces.push_back(slice(x, axis, {start, start + size}));
    start += size;
  }
  x.graph().require(start == whole, "split(", x.type(), "): the sizes add up to ", start, ", not ", whole);
  return pieces;
}

Vars split_evenly(const Operand& x, Index axis, Index pieces) {
  const Index whole = x.size(resolved_axis("split_evenly", x, axis));
  x.graph().require(0 < pieces && pieces <= x.graph().options().max_nodes && whole % pieces == 0, "split_evenly(",
                    x.type(), "): ", whole, " does not fall into ", pieces, " equal pieces");
  return split(x, axis, std::vector(pieces, whole / pieces));
}

Var concatenate(const Operands& pieces, Index axis) {
  const Var& first = pieces[0];
  axis = resolved_axis("concatenate", first, axis);
  InsertSlices op{InsertSlices::Kind::concatenate, {}, first.shape()};
  op.shape[axis] = 0;
  for (const Var& piece : pieces) {
    const bool fits =
        piece.rank() == first.rank() && reduced_shape(piece.shape(), {axis}) == reduced_shape(first.shape(), {axis});
    if (!fits)
      fail(first.graph().origin(), "concatenate: ", first.type(), " and ", piece.type(), " may differ only in axis ",
           axis);
    op.regions.push_back(along(first.rank(), axis, op.shape[axis]));
    op.shape[axis] = std::min(op.shape[axis] + piece.size(axis), Index{1} << 62);  // which setup refuses
  }
  return apply(std::move(op), pieces);
}

Var stack(const Operands& pieces, Index axis) {
  axis = resolved_axis("stack", pieces[0], axis, 1);
  Vars lifted;
  for (const Var& piece : pieces) {
    if (piece.shape() != pieces[0].shape())
      fail(pieces.graph().origin(), "stack: the shapes of ", pieces[0].type(), " and ", piece.type(), " differ");
    lifted.push_back(reshape(piece, spliced(piece.shape(), axis, axis, {1})));
  }
  return concatenate(lifted, axis);
}

Var concatenate(std::initializer_list<Term> pieces, Index axis) {
  const auto one_position = [&](const Var& x) {
    return reduced_shape(x.shape(), {resolved_axis("concatenate", x, axis)});
  };
  return concatenate(with_numbers_spread(pieces, one_position), axis);
}

Var stack(std::initializer_list<Term> pieces, Index axis) {
  return stack(with_numbers_spread(pieces, &Var::shape), axis);
}

Var pad(const Operand& x, const Dims& before, const Dims& after, double value) {
  detail_::checked("pad", {x}, [&] {
    require(before.size() == x.rank() && after.size() == x.rank(), "the counts ", before, " and ", after,
            " need one entry an axis");
    for (int axis = 0; axis < x.rank(); ++axis) {
      const auto [least, most] = std::minmax({before[axis], after[axis], Index{0}});
      require(most < Index{1} << 56, "a padding of ", most, " is too large");
      require(least >= -x.size(axis) && before[axis] + after[axis] >= -x.size(axis), "axis ", axis,
              " has too few elements to remove");
    }
  });
  Var kept = x;
  InsertSlices op{InsertSlices::Kind::pad, {{before, Dims::filled(x.rank(), 1)}}, x.shape(), value};
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (before[axis] < 0 || after[axis] < 0)
      kept = slice(kept, axis, {std::max<Index>(-before[axis], 0), x.size(axis) + std::min<Index>(after[axis], 0)});
    op.regions[0].start[axis] = std::max<Index>(before[axis], 0);
    op.shape[axis] += before[axis] + after[axis];
  }
  return op.shape == kept.shape() ? kept : apply(op, kept);
}

Var gather(const Operand& x, Index axis, const Operand& indices) {
  return apply(Gather{resolved_axis("gather", x, axis), /*allow_negative=*/true}, x, indices);
}

Var embedding(const Operand& table, const Operand& indices) {
  return apply(Gather{resolved_axis("embedding", table, 0), /*allow_negative=*/false}, table, indices);
}

}  // namespace cotan
