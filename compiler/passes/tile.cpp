// Cuts a batch into tiles, each of which one thread takes through many steps. A large batch then stays in the cache
// between those steps, and the threads of a small one need not wait for each other after each.
#include <cotan/compiler/passes.hpp>
#include <cotan/compiler/tiling/cost.hpp>
#include <cotan/compiler/tiling/tiled_graph.hpp>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/ops/norm/batch_norm.hpp>
#include <cotan/ops/scan/node.hpp>
#include <variant>

namespace cotan::detail_ {
namespace {

/// Sees the nodes in order. One that cannot join the open chain goes before it if it can, and else after it.
class ChainFinder {
 public:
  ChainFinder(const Graph& graph, const Compilation& how)
      : graph_(graph), how_(how), limits_(how.target.tiles.value()), values_(graph.value_count()) {}

  void add(const Node& node, Stage stage) {
    const auto any_input = [&](const auto& test) {
      return std::ranges::any_of(node.inputs, [&](Id input) { return std::invoke(test, values_[input]); });
    };
    const bool is_input = op_cast<Input>(node.op) != nullptr;
    const bool has_effects = !is_input && op_cast<Read>(node.op) == nullptr && !is_pure(node.op);
    const bool is_data = stage != Stage::prologue && (is_input || any_input(&Value::is_data));
    const std::optional<Link> link = is_data && !has_effects ? link_for(node) : std::nullopt;
    const bool sums = link && link->passage.kind == AxisRule::sums;
    for (Value& output : outputs_of(node)) output.is_data = is_data && !sums;

    const auto can_join = [&] { return stage == stage_ && fits(*link); };
    const bool is_wanted = link && is_weighty(*link);
    if (is_wanted && !can_join()) {
      close();
      stage_ = stage;
    }
    const bool is_welcome = is_wanted || (link && (lead_of(node) || chain_.links.empty()));
    if (is_welcome && can_join()) return join(*link);

    // Ops with effects keep their order. Processes that exchange data rely on that.
    const bool waits = has_effects || any_input([](const Value& input) { return input.when != When::before; });
    (waits ? after_ : before_).push_back(&node);
    for (Value& output : outputs_of(node)) output.when = waits ? When::after : When::before;
  }

  void close() {
    chain_.tiles = cost_.tiles(chain_, how_.device.threads, limits_);
    const bool is_tiled = chain_.tiles > 1;
    std::vector<const Node*> all = before_;
    all.insert(all.end(), after_.begin(), after_.end());
    for (const Link& link : chain_.links) all.push_back(link.node);
    std::ranges::sort(all, {}, &Node::first_output);
    for (const Node* node : all) {
      for (Value& output : outputs_of(*node))
        output = {output.is_data, When::before, is_tiled ? output.place : AxisPlace()};
    }
    for (const Id input : cut_inputs_) values_[input].place = {};

    for (const Node* node : is_tiled ? before_ : all) order.emplace_back(node);
    if (is_tiled) {
      order.emplace_back(chain_);
      order.insert(order.end(), after_.begin(), after_.end());
    }
    before_ = after_ = {};
    cut_inputs_ = {};
    chain_ = {};
    cost_ = {};
  }

  std::vector<std::variant<const Node*, Chain>> order;

 private:
  /// When a value is there, with regard to the open chain.
  enum class When : std::uint8_t { before, inside, after };

  struct Value {
    /// Only data is cut: not weights, nor their gradients.
    bool is_data = false;
    When when = When::before;
    /// Where it is cut: by the open chain, or else by an earlier one, whose tiles the threads still have.
    AxisPlace place{};
  };

  std::span<Value> outputs_of(const Node& node) {
    return std::span(values_).subspan(node.first_output, node.output_count);
  }

  /// The input whose cut a node should go on with.
  std::optional<std::size_t> lead_of(const Node& node) const {
    std::optional<std::size_t> lead;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const Value& value = values_[node.inputs[i]];
      if (value.place.has_axis() && (!lead || value.when > values_[node.inputs[*lead]].when)) lead = i;
    }
    return lead;
  }

  /// Along the lead's axis, or else along the first axis of the largest input, whose tiles need no copying. A scan's
  /// first axis counts its steps, so that takes the first axis of its state.
  std::optional<Link> link_for(const Node& node) const {
    const auto along = [&](std::size_t input, AxisPlace place) {
      const std::optional<Link> link = Link::along(graph_, node, input, place, how_.target);
      return link && is_worth_cutting(*link) ? link : std::nullopt;
    };
    const std::optional<std::size_t> lead = lead_of(node);
    if (std::optional<Link> link = lead ? along(*lead, values_[node.inputs[*lead]].place) : std::nullopt) return link;
    if (node.inputs.empty() || op_cast<Reshaping>(node.op) != nullptr) return std::nullopt;

    const auto size_of_data = [&](Id input) { return values_[input].is_data ? graph_.type(input).size() : 0; };
    const auto largest =
        is_scan(node.op) ? node.inputs.begin() : std::ranges::max_element(node.inputs, {}, size_of_data);
    const Shape& shape = graph_.type(*largest).shape;
    const Index* first = std::ranges::find_if(shape, [](Index size) { return size > 1; });
    if (first == shape.end()) return std::nullopt;
    return along(largest - node.inputs.begin(), {static_cast<int>(first - shape.begin())});
  }

  bool is_worth_cutting(const Link& link) const {
    const Node& node = *link.node;
    Index cut_data = 0;  // in bytes
    Index cut_weights = 0;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const Id input = node.inputs[i];
      if (!link.passage.inputs[i].has_axis()) continue;
      (values_[input].is_data ? cut_data : cut_weights) += graph_.type(input).bytes();
    }
    if (is_scan(node.op)) return cut_data > 0 && how_.rewrites.rules.empty();  // a user's rule has yet to see its body
    if (link.is_kernel && cut_weights > cut_data) return false;  // they are read once, so the cache does not help
    // Threads do better to share out the weights of a large kernel that has more of those than of data.
    const bool is_large = link.is_kernel && work_of(graph_, node) >= 2 * limits_.shared_step_work;
    return cut_data > 0 && !(is_large && ChainCost().with(graph_, link).is_mostly_weights());
  }

  /// Whether it is worth ending a chain for, or starting a branch of one.
  bool is_weighty(const Link& link) const {
    return link.is_kernel || (op_cast<Reshaping>(link.node->op) == nullptr &&
                              ChainCost().with(graph_, link).largest() >= limits_.large_bytes);
  }

  /// A tile of the chain must have all that the node reads, and the rows must still fall into enough tiles.
  bool fits(const Link& link) const {
    for (std::size_t i = 0; i < link.node->inputs.size(); ++i) {
      const Value& input = values_[link.node->inputs[i]];
      if (input.when == When::after || (input.when == When::inside && input.place != link.passage.inputs[i]))
        return false;
    }
    // A user's kernel, also within a scan, may throw or not converge on values that the data does not have.
    const Op& op = *link.node->op;
    const bool is_foreign = link.is_kernel && (is_scan(link.node->op) || !how_.target.kernels->contains(typeid(op)));
    if (is_foreign && (chain_.reads_spoilt(link) || chain_.spoilt_in(link, 0) > 0)) return false;

    const Index threads = how_.device.threads;
    const ChainCost cost = cost_.with(graph_, link);
    if (chain_.rows_with(link) < std::min(chain_.rows(), 4 * threads) || cost.dwarfs_its_scans()) return false;
    if (link.passage.kind != AxisRule::slides) return true;
    const double share = static_cast<double>(chain_.spoilt_in(link, 0)) / static_cast<double>(link.output_lengths[0]);
    // Overlap pays only if tiles then fit a nearer cache than the whole does: the shared one, or the thread's own.
    const Index room = cost.largest() >= 8 * limits_.total_bytes ? 4 * limits_.total_bytes : 2 * limits_.tensor_bytes;
    return cost.most_overlapping(share, limits_) >= std::max({Index{2}, threads, cost.largest() / room});
  }

  void join(const Link& link) {
    const Node& node = *link.node;
    chain_.add(link);
    cost_ = cost_.with(graph_, link);
    for (Id i = 0; i < node.output_count; ++i) {
      Value& output = values_[node.first_output + i];
      output.place = link.passage.outputs[i];
      output.when = output.place.has_axis() ? When::inside : When::after;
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
  ChainCost cost_;
  Stage stage_ = Stage::forward;
};

/// A batch norm needs all its samples halfway through. As two passes, it can end one chain and start the next.
Computation with_norms_as_passes(const Computation& computation, Index least_bytes) {
  const Graph& graph = computation.graph();
  const auto mixes_samples = [&](const Node& node) {
    return is_fused_batch_norm(node.op) && graph.type(node.first_output).bytes() >= least_bytes &&
           graph.type(node.first_output + 1).shape[0] < graph.type(node.first_output).shape[0];
  };
  if (!has_node(graph, mixes_samples)) return computation;
  const Graph rebuilt = empty_like(graph);
  return computation.with_roots(transform(computation.roots(), rebuilt, [&](const Node& node, const Vars& inputs) {
    return mixes_samples(node) ? node.op->lower(inputs).value() : rebuilt.add(node.op, inputs);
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

}  // namespace cotan::detail_
