// Cuts a batch into tiles, each of which one thread takes through many steps. A large batch then stays in the cache
// between those steps, and the threads of a small one need not wait for each other after each.
#include <cotan/compiler/fusion/views.hpp>
#include <cotan/compiler/passes.hpp>
#include <cotan/compiler/tiling/tiled_graph.hpp>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/ops/norm/batch_norm.hpp>
#include <cotan/ops/scan/node.hpp>
#include <numeric>
#include <variant>

namespace cotan::detail {
namespace {

/// Only a pure op's own word counts: a lowering does not show that its kernel works on a part, or on several threads.
/// A scan that a user's rule has yet to see keeps its shape.
bool may_see_tiles(const Graph& graph, const Node& node, const Compilation& how) {
  if (const auto* scan = op_cast<Scan>(node.op)) {
    return how.rewrites.rules.empty() && !has_node(scan->body, [&](const Node& inner) {
             return !inner.inputs.empty() && !may_see_tiles(scan->body, inner, how);
           });
  }
  return node.op->equals(*node.op) &&
         (op_cast<Reshaping>(node.op) != nullptr || node.op->axes(graph.input_types(node), graph.output_types(node)));
}

/// Sees the nodes in order. One that cannot join the open chain goes before it if it can, and else after it.
class ChainFinder {
 public:
  ChainFinder(const Graph& graph, const Compilation& how)
      : graph_(graph), how_(how), limits_(how.target.tiles.value()), values_(graph.value_count()) {}

  void add(const Node& node, Stage stage) {
    const bool is_data = stage != Stage::prologue &&
                         (op_cast<Input>(node.op) != nullptr ||
                          std::ranges::any_of(node.inputs, [&](Id input) { return values_[input].is_data; }));
    const std::optional<Link> link = is_data ? link_for(node) : std::nullopt;
    for (Value& output : outputs_of(node)) output.is_data = is_data && !(link && link->passage.kind == AxisRule::sums);
    if (link && stage == stage_ && fits(*link) && (chain_.links.empty() || lead_of(node) || is_weighty(*link)))
      return join(*link);
    if (link && is_weighty(*link)) {
      close();
      stage_ = stage;
      if (fits(*link)) return join(*link);
    }
    // Ops with effects keep their order. Processes that exchange data rely on that.
    const bool is_leaf = op_cast<Input>(node.op) != nullptr || op_cast<Read>(node.op) != nullptr;
    const bool waits =
        std::ranges::any_of(node.inputs, [&](Id input) { return values_[input].when != When::before; }) ||
        (!is_leaf && !node.op->equals(*node.op));
    (waits ? after_ : before_).push_back(&node);
    for (Value& output : outputs_of(node)) output.when = waits ? When::after : When::before;
  }

  void close() {
    for (const Link& link : chain_.links) {
      for (Id i = 0; i < link.node->output_count; ++i) {
        const Value& value = values_[link.node->first_output + i];
        if (value.spoilt == 0) continue;
        const Index row = value.place.length(graph_.type(link.node->first_output + i)) / chain_.rows;
        chain_.overlap = std::max(chain_.overlap, (value.spoilt + row - 1) / row);
      }
    }
    if (!chain_.links.empty())
      chain_.tiles = ChainCost(graph_, chain_.links).tiles(chain_, how_.device.threads, limits_);
    const bool is_tiled = chain_.tiles > 1;
    std::vector<const Node*> all = before_;
    all.insert(all.end(), after_.begin(), after_.end());
    for (const Link& link : chain_.links) all.push_back(link.node);
    std::ranges::sort(all, {}, &Node::first_output);
    for (const Node* node : all) {
      for (Value& output : outputs_of(*node))
        output = {.is_data = output.is_data, .place = is_tiled ? output.place : Place()};
    }
    for (const Id input : cut_inputs_) values_[input].place = {};
    for (const Node* node : is_tiled ? before_ : all) order.emplace_back(node);
    if (is_tiled) {
      order.emplace_back(std::move(chain_));
      order.insert(order.end(), after_.begin(), after_.end());
    }
    before_ = after_ = {};
    cut_inputs_ = {};
    chain_ = {};
    largest_ = 0;
  }

  std::vector<std::variant<const Node*, Chain>> order;

 private:
  /// When a value is there, with regard to the open chain.
  enum class When : std::uint8_t { before, inside, after };

  struct Value {
    /// Only data is cut: not weights, nor their gradients.
    bool is_data = false;
    When when = When::before;
    /// Where it is cut: by the open chain, or else by an earlier one whose tiles are still in the threads' caches.
    Place place{};
    /// How many of its positions at each end of a tile are wrong, since a window has slid off the tile.
    Index spoilt = 0;
  };

  std::span<Value> outputs_of(const Node& node) {
    return std::span(values_).subspan(node.first_output, node.output_count);
  }

  /// The input whose cut a node should go on with.
  std::optional<std::size_t> lead_of(const Node& node) const {
    std::optional<std::size_t> lead;
    for (std::size_t i = node.inputs.size(); i-- > 0;) {
      const Value& value = values_[node.inputs[i]];
      if (value.place.has_axis() && (!lead || value.when >= values_[node.inputs[*lead]].when)) lead = i;
    }
    return lead;
  }

  /// Along the lead's axis, or else along the first axis of an input, whose tiles need no copying.
  std::optional<Link> link_for(const Node& node) const {
    if (node.inputs.empty() || !may_see_tiles(graph_, node, how_)) return std::nullopt;
    if (const std::optional<std::size_t> lead = lead_of(node)) {
      if (std::optional<Link> link = link_along(node, *lead, values_[node.inputs[*lead]].place)) return link;
    }
    for (std::size_t i = 0; i < node.inputs.size() && op_cast<Reshaping>(node.op) == nullptr; ++i) {
      const Shape& shape = graph_.type(node.inputs[i]).shape;
      const auto axis =
          static_cast<int>(std::ranges::find_if(shape, [](Index size) { return size > 1; }) - shape.begin());
      if (axis == shape.size()) continue;
      if (std::optional<Link> link = link_along(node, i, {axis})) return link;
    }
    return std::nullopt;
  }

  std::optional<Link> link_along(const Node& node, std::size_t lead, Place place) const {
    const std::optional<Passage> passage = passage_through(graph_, node, lead, place);
    if (!passage || passage->kind == AxisRule::carries) return std::nullopt;
    const Link link{&node, *passage, kind_of(graph_, node, how_.target) == NodeKind::other};
    bool cuts_data = false;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      if (!passage->inputs[i].has_axis()) continue;
      const Type& type = graph_.type(node.inputs[i]);
      // An error for a bad label or index names its sample, counted in the whole batch.
      if (link.is_kernel && type.dtype == DType::i64) return std::nullopt;
      if (passage->kind == AxisRule::slides && !keeps_proportion(link, i)) return std::nullopt;
      cuts_data = cuts_data || values_[node.inputs[i]].is_data;
    }
    // Threads do better to share out the weights of a large kernel that has more of those than of data.
    const bool is_large = link.is_kernel && !is_scan(node.op) && work_of(graph_, node) >= 2 * limits_.shared_step_work;
    if (!cuts_data || rows_with(link, 0) < 2 || (is_large && ChainCost(graph_, {&link, 1}).is_mostly_weights()))
      return std::nullopt;
    return link;
  }

  /// Whether the windows neither shorten the axis nor lengthen it, but by their strides.
  bool keeps_proportion(const Link& link, std::size_t input) const {
    const AxisRule::Window& window = link.passage.windows[input];
    const Index length = link.passage.inputs[input].length(graph_.type(link.node->inputs[input]));
    Id value = link.node->first_output;
    return std::ranges::all_of(link.passage.outputs, [&](Place place) {
      const Type& type = graph_.type(value++);
      return place.has_axis() && length * window.scale == place.length(type) * window.stride;
    });
  }

  Index rows_with(const Link& link, Index rows) const {
    const auto narrow = [&](Id value, Place place) {
      rows = place.has_axis() ? std::gcd(rows, place.length(graph_.type(value))) : rows;
    };
    for (std::size_t i = 0; i < link.node->inputs.size(); ++i) narrow(link.node->inputs[i], link.passage.inputs[i]);
    for (Id i = 0; i < link.node->output_count; ++i) narrow(link.node->first_output + i, link.passage.outputs[i]);
    return rows;
  }

  /// Of an output with so many positions.
  Index spoilt_in(const Link& link, Index length) const {
    Index most = 0;
    for (std::size_t i = 0; i < link.node->inputs.size(); ++i) {
      const Id input = link.node->inputs[i];
      if (!link.passage.inputs[i].has_axis()) continue;
      const Index own = link.passage.inputs[i].length(graph_.type(input));
      const auto [first, last, stride, scale] =
          link.passage.kind == AxisRule::slides ? link.passage.windows[i] : AxisRule::Window{0, own - 1, own, length};
      const Index before = values_[input].spoilt * scale;
      most = std::max({most, floor_divide(before - first + stride - 1, stride), floor_divide(before + last, stride)});
    }
    return most;
  }

  /// Whether it is worth ending a chain for, or starting a branch of one.
  bool is_weighty(const Link& link) const {
    return link.is_kernel || (op_cast<Reshaping>(link.node->op) == nullptr &&
                              ChainCost(graph_, {&link, 1}).largest() >= limits_.large_bytes);
  }

  /// A tile of the chain must have all that the node reads, and the rows must still fall into enough tiles.
  bool fits(const Link& link) const {
    for (std::size_t i = 0; i < link.node->inputs.size(); ++i) {
      const Value& input = values_[link.node->inputs[i]];
      if (input.when == When::after || (input.when == When::inside && input.place != link.passage.inputs[i]))
        return false;
    }
    const Index threads = how_.device.threads;
    if (link.passage.kind == AxisRule::slides) {
      const Type& result = graph_.type(link.node->first_output);
      const Index length = link.passage.outputs[0].length(result);
      const Index tiles = std::max({Index{2}, threads, std::max(largest_, result.bytes()) / limits_.total_bytes});
      if (2 * spoilt_in(link, length) * limits_.rows_per_overlap * tiles > length) return false;
    }
    return rows_with(link, chain_.rows) >= std::min(chain_.rows, 4 * threads);
  }

  void join(const Link& link) {
    const Node& node = *link.node;
    chain_.rows = rows_with(link, chain_.rows);
    chain_.links.push_back(link);
    largest_ = std::max(largest_, graph_.type(node.first_output).bytes());
    for (Id i = 0; i < node.output_count; ++i) {
      Value& output = values_[node.first_output + i];
      output.place = link.passage.outputs[i];
      output.when = output.place.has_axis() ? When::inside : When::after;
      if (output.place.has_axis())
        output.spoilt = spoilt_in(link, output.place.length(graph_.type(node.first_output + i)));
    }
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      Value& input = values_[node.inputs[i]];
      if (input.place.has_axis() || !input.is_data) continue;
      input.place = link.passage.inputs[i];
      cut_inputs_.push_back(node.inputs[i]);
    }
  }

  const Graph& graph_;
  const Compilation& how_;
  TileLimits limits_;
  std::vector<Value> values_;
  std::vector<const Node*> before_, after_;
  std::vector<Id> cut_inputs_;
  Chain chain_;
  Stage stage_ = Stage::forward;
  Index largest_ = 0;  // of the chain's results, in bytes
};

/// A batch norm needs all its samples halfway through. As two passes, it can end one chain and start the next.
Computation with_norms_as_passes(const Computation& computation, Index least_bytes) {
  const Graph& graph = computation.graph();
  const auto mixes_samples = [&](const Node& node) {
    return is_fused_batch_norm(node.op) && graph.type(node.first_output).bytes() >= least_bytes &&
           graph.type(node.first_output + 1).shape[0] == 1;
  };
  if (!has_node(graph, mixes_samples)) return computation;
  const Graph target = empty_like(graph);
  return computation.with_roots(transform(computation.roots(), target, [&](const Node& node, const Vars& inputs) {
    return mixes_samples(node) ? node.op->lower(inputs).value() : target.add(node.op, inputs);
  }));
}

}  // namespace

Computation tile(const Computation& computation, const Compilation& how) {
  if (!how.target.tiles) return computation;
  const TileLimits& limits = *how.target.tiles;
  const auto could_pay = [&, &graph = computation.graph()](const Node& node) {
    return graph.type(node.first_output).bytes() >= limits.large_bytes ||
           (how.device.threads > 1 && 8 * work_of(graph, node) >= 2 * limits.step_work);
  };
  if (!has_node(computation.graph(), could_pay)) return computation;

  Computation ready = with_norms_as_passes(computation, 2 * limits.tensor_bytes);
  if (how.runs("recompute")) ready = recompute(ready, limits.tensor_bytes);
  Vars roots = ready.roots();
  const std::vector<std::optional<Stage>> stages = ready.stages();
  ChainFinder finder(ready.graph(), how);
  for_each_live(roots, [&](const Node& node) {
    finder.add(node, stages[ready.graph().producer(node.first_output)].value_or(Stage::forward));
  });
  finder.close();
  if (std::ranges::none_of(finder.order, [](const auto& part) { return std::holds_alternative<Chain>(part); }))
    return computation;

  TiledGraph tiled(roots, how);
  for (const auto& part : finder.order) {
    const auto* chain = std::get_if<Chain>(&part);
    chain != nullptr ? tiled.add_chain(*chain) : tiled.add_node(*std::get<const Node*>(part));
  }
  for (Var& root : roots) root = tiled[root.id()];
  return ready.with_roots(roots);
}

}  // namespace cotan::detail
