#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/shapes.hpp>
#include <cotan/layers/padding/twin.hpp>
#include <cotan/ops/nodes/indexing.hpp>
#include <numeric>

namespace cotan::detail_ {
namespace {

/// Whether the two agree at all positions that both have.
bool agree_where_they_overlap(const Tensor& a, const Tensor& b) {
  if (a.type() == b.type()) return std::equal(a.data(), a.data() + a.type().bytes(), b.data());
  const int last = a.rank() - 1;
  Shape rows = a.shape();
  std::ranges::transform(rows, b.shape(), rows.begin(), std::ranges::min);
  const Index size = size_of(a.dtype());
  const Index row_bytes = std::exchange(rows[last], 1) * size;
  for (Index row = 0; row < element_count(rows); ++row) {
    const Dims position = unravel(row, rows);
    const auto start = [&](const Tensor& x) {
      return x.data() +
             size * std::inner_product(position.begin(), position.end(), strides_of(x.shape()).begin(), Index{0});
    };
    if (!std::equal(start(a), start(a) + row_bytes, start(b))) return false;
  }
  return true;
}

/// Whether the node is a slice that takes all steps here, but stops at the same number in a longer twin.
bool has_outgrown(const Var& value, const Var& twin) {
  const auto* part = made_by<Slice>(value);
  if (part == nullptr || !part->whole_axis) return false;
  const int axis = *part->whole_axis;
  return twin.size(axis) == value.size(axis) && twin.input(0).size(axis) > value.size(axis);
}

}  // namespace

bool Twins::match(const Vars& values, const Vars& others, Id first) {
  if (values.size() != others.size()) return false;
  std::unordered_map<Id, Var> found;
  std::vector<std::pair<Var, Var>> pending;
  for (std::size_t i = 0; i < values.size(); ++i) pending.emplace_back(values[i], others[i]);
  while (!pending.empty()) {
    const auto [value, other] = pending.back();
    pending.pop_back();
    if (value.rank() != other.rank() || value.dtype() != other.dtype()) return false;
    if (!found.emplace(value.id(), other).second || value.id() < first) continue;
    const Node& node = value.node();
    const Node& twin = other.node();
    const bool are_alike = node.op->type_hash == twin.op->type_hash && node.op->name() == twin.op->name() &&
                           node.inputs.size() == twin.inputs.size() && node.output_count == twin.output_count;
    if (are_alike && has_outgrown(value, other)) return false;
    // The second trace reads the state that the first has left.
    if (!are_alike && op_cast<Read>(node.op) == nullptr && op_cast<Identity>(node.op) == nullptr) return false;
    for (Index i = 0; are_alike && i < std::ssize(node.inputs); ++i)
      pending.emplace_back(value.input(i), other.input(i));
    for (Id i = 0; are_alike && i < node.output_count; ++i)
      found.emplace(node.first_output + i, value.graph().var(twin.first_output + i));
  }
  twins_.merge(found);
  return true;
}

Var Twins::of(Id value) const { return twins_.contains(value) ? twins_.at(value) : Var(); }

bool Twins::differ_along(const Var& x, int axis) const {
  return twins_.contains(x.id()) && twins_.at(x.id()).size(axis) != x.size(axis);
}

bool Twins::depends_on_count(const Graph& graph, const Node& node) const {
  const Var twin = of(node.first_output);
  if (!twin.has_value()) return false;
  if (const auto* constant = op_cast<Constant>(node.op))
    return !agree_where_they_overlap(constant->value, made_by<Constant>(twin)->value);
  if (const auto* part = op_cast<Slice>(node.op)) return part->region != made_by<Slice>(twin)->region;
  if (op_cast<Reshaping>(node.op) != nullptr) return false;
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    const Var input = graph.var(node.inputs[i]);
    for (int axis = 0; axis < input.rank(); ++axis) {
      if (!differ_along(input, axis)) continue;
      const std::optional<Passage> passage = passage_through(graph, node, i, {axis});
      if (!passage || passage->kind == AxisRule::sums || passage->windows[i].last > 0) return true;
    }
  }
  return false;
}

}  // namespace cotan::detail_
