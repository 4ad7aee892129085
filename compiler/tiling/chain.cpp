#include <cotan/compiler/fusion/views.hpp>
#include <cotan/compiler/tiling/chain.hpp>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/ops/scan/node.hpp>
#include <numeric>

namespace cotan::detail_ {
namespace {

/// Only an op's own word counts: a lowering does not show that its kernel works on a part, or on several threads. And
/// the error for a bad label or index names its sample, which must be counted in the whole batch.
bool may_see_tiles(const Graph& graph, const Node& node, const Target& target) {
  if (const auto* scan = op_cast<Scan>(node.op)) {
    return !has_node(scan->body, [&](const Node& inner) {
      return !inner.inputs.empty() && !may_see_tiles(scan->body, inner, target);
    });
  }
  const Types inputs = graph.input_types(node);
  if (kind_of(graph, node, target) == NodeKind::other && std::ranges::count(inputs, DType::i64, &Type::dtype) > 0)
    return false;
  return op_cast<Reshaping>(node.op) != nullptr || node.op->axes(inputs, graph.output_types(node));
}

/// Whether the windows change the length of the axis by their strides alone, so that all tiles line up.
bool keeps_proportion(const Link& link) {
  for (std::size_t i = 0; i < link.input_lengths.size(); ++i) {
    const AxisRule::Window& window = link.passage.windows[i];
    const auto fits = [&](Index length) { return link.input_lengths[i] * window.scale == length * window.stride; };
    if (link.input_lengths[i] > 0 && !std::ranges::all_of(link.output_lengths, fits)) return false;
  }
  return true;
}

}  // namespace

std::optional<Link> Link::along(const Graph& graph, const Node& node, std::size_t input, AxisPlace place,
                                const Target& target) {
  const std::optional<Passage> passage =
      may_see_tiles(graph, node, target) ? passage_through(graph, node, input, place) : std::nullopt;
  if (!passage || passage->kind == AxisRule::carries) return std::nullopt;
  Link link{&node, *passage, {}, {}, kind_of(graph, node, target) == NodeKind::other};
  const auto length = [](AxisPlace own, const Type& type) { return own.has_axis() ? own.length(type) : 0; };
  std::ranges::transform(passage->inputs, graph.input_types(node), std::back_inserter(link.input_lengths), length);
  std::ranges::transform(passage->outputs, graph.output_types(node), std::back_inserter(link.output_lengths), length);
  if (Chain().rows_with(link) < 2 || (passage->kind == AxisRule::slides && !keeps_proportion(link)))
    return std::nullopt;
  return link;
}

void Chain::add(const Link& link) {
  rows_ = rows_with(link);
  for (Id i = 0; i < link.node->output_count; ++i) {
    const Index spoilt = spoilt_in(link, i);
    if (spoilt == 0) continue;
    spoilt_[link.node->first_output + i] = spoilt;
    if (spoilt * worst_length_ > worst_ * link.output_lengths[i])
      std::tie(worst_, worst_length_) = std::pair(spoilt, link.output_lengths[i]);
  }
  links.push_back(link);
}

Index Chain::rows_with(const Link& link) const {
  Index rows = rows_;
  for (const std::vector<Index>* lengths : {&link.input_lengths, &link.output_lengths}) {
    for (const Index length : *lengths) rows = std::gcd(rows, length);
  }
  return rows;
}

// A position is spoilt if its window reaches a spoilt one, or past the tile. Each term counts those at one end.
Index Chain::spoilt_in(const Link& link, std::size_t output) const {
  const Index length = link.output_lengths[output];
  Index most = 0;
  for (std::size_t i = 0; i < link.input_lengths.size() && length > 0; ++i) {
    if (link.input_lengths[i] == 0) continue;
    const auto [first, last, stride, scale] =
        link.passage.kind == AxisRule::slides ? link.passage.windows[i] : in_proportion(link.input_lengths[i], length);
    const auto known = spoilt_.find(link.node->inputs[i]);
    const Index before = known != spoilt_.end() ? known->second * scale : 0;
    most = std::max({most, floor_divide(before - first + stride - 1, stride), floor_divide(before + last, stride)});
  }
  return most;
}

}  // namespace cotan::detail_
