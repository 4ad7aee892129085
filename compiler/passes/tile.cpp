// A large batch does not fit in the cache, so each step would fetch it from memory. But most steps do not mix the
// samples. This pass finds *chains* of such steps, and turns each into a scan over tiles of the batch: a thread takes a
// tile through the whole chain while it is in its cache, and what only the chain reads never reaches memory.
#include <cotan/compiler/fusion/tiled_graph.hpp>
#include <cotan/compiler/passes.hpp>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/ops/nodes/movement.hpp>
#include <cotan/ops/norm/batch_norm.hpp>
#include <numeric>

namespace cotan::detail {
namespace {

/// Tensors below this start no chain.
constexpr Index large_bytes = 32 << 10;

Index largest_split(const Graph& graph, const Node& node, const Tileable& how) {
  Index bytes = how.join == Tileable::Join::concatenate ? graph.type(node.first_output).bytes() : 0;
  for (std::size_t i = 0; i < node.inputs.size(); ++i)
    bytes = std::max(bytes, how.split_inputs[i] ? graph.type(node.inputs[i]).bytes() : 0);
  return bytes;
}

/// What a chain reads and writes, in bytes.
struct Traffic {
  void add(const Graph& graph, const Node& node, const Tileable& how) {
    const bool concatenates = how.join == Tileable::Join::concatenate;
    if (!concatenates) summed += graph.type(node.first_output).bytes();
    Index& most = is_heavy(node.op) ? largest : largest_fused;
    most = std::max(most, largest_split(graph, node, how));
    if (!is_heavy(node.op)) return;
    ++kernels;
    if (concatenates) split += graph.type(node.first_output).bytes();
    for (std::size_t i = 0; i < node.inputs.size(); ++i)
      (how.split_inputs[i] ? split : shared) += graph.type(node.inputs[i]).bytes();
  }

  /// A count of tiles that divides the rows and keeps the threads busy, or 1 if none pays.
  Index tiles(Index rows, Index threads) const {
    // A fused loop stores none of its values, but a chain may have to.
    if (kernels < 2 || largest_fused > 4 * largest) return 1;
    // So many would keep a tile in the second-level cache.
    const Index wanted = std::max({threads, largest / (256 << 10), split / (2 << 20)});
    // Each tile calls every kernel, reads all that is shared, and writes a term of each sum, which costs the most.
    const Index most =
        std::min({rows, split / kernels / (16 << 10), 2 * split / (shared + 1), split / 16 / (summed + 1)});
    Index best = 1;
    for (Index count = 2; count <= most && best < wanted; ++count) {
      const bool is_balanced = 8 * count >= 7 * round_up(count, threads);
      if (rows % count == 0 && is_balanced) best = count;
    }
    return best;
  }

  Index kernels = 0;
  Index split = 0, shared = 0;           // the kernels' operands of which a tile needs a part, and all
  Index summed = 0;                      // the results to which each tile adds
  Index largest = 0, largest_fused = 0;  // of the split operands of kernels, and of other nodes
};

/// Sees the nodes in order. One that cannot join the open chain goes before it if it can, and else after it.
class ChainFinder {
 public:
  ChainFinder(const Graph& graph, Index threads)
      : result(graph),
        graph_(graph),
        threads_(threads),
        places_(graph.value_count(), Place::before),
        is_data_(graph.value_count()) {}

  void add(Id id, Stage stage) {
    const Node& node = graph_.node(id);
    const std::optional<Tileable> how = worth_tiling(node);
    const bool continues = std::ranges::any_of(node.inputs, [&](Id input) { return places_[input] != Place::before; });
    const bool is_large =
        how && largest_split(graph_, node, *how) >= large_bytes && op_cast<Reshaping>(node.op) == nullptr;
    if (how && (is_large || (continues && fits(node, *how, stage)))) {
      if (!fits(node, *how, stage)) close();
      stage_ = stage;
      rows_ = std::gcd(rows_, how->rows);
      traffic_.add(graph_, node, *how);
      chain_.push_back(id);
      return place(node, how->join == Tileable::Join::concatenate ? Place::inside : Place::after);
    }
    // Ops with effects keep their order. Processes that exchange data rely on that.
    const bool is_leaf = op_cast<Input>(node.op) != nullptr || op_cast<Read>(node.op) != nullptr;
    const bool waits = continues || (!is_leaf && !node.op->equals(*node.op));
    (waits ? after_ : before_).push_back(id);
    place(node, waits ? Place::after : Place::before);
  }

  void close() {
    const Index tiles = traffic_.tiles(rows_, threads_);
    std::vector<Id> all = before_;
    for (const std::vector<Id>* list : {&chain_, &after_}) all.insert(all.end(), list->begin(), list->end());
    std::ranges::sort(all);
    for (const Id id : tiles > 1 ? before_ : all) result.add_node(id);
    if (tiles > 1) {
      result.add_chain(chain_, tiles);
      has_tiled = true;
      for (const Id id : after_) result.add_node(id);
    }
    for (const Id id : all) place(graph_.node(id), Place::before);
    before_ = chain_ = after_ = {};
    traffic_ = {};
    rows_ = 0;
  }

  TiledGraph result;
  bool has_tiled = false;

 private:
  /// When a value is there, with regard to the open chain.
  enum class Place : std::uint8_t { before, inside, after };

  void place(const Node& node, Place place) {
    std::fill_n(places_.begin() + node.first_output, node.output_count, place);
  }

  /// Only data is tiled: not weights, nor their gradients, nor a product whose weights outweigh its data.
  std::optional<Tileable> worth_tiling(const Node& node) {
    const std::optional<Tileable> how = tileable(graph_, node);
    bool reads_data = op_cast<Input>(node.op) != nullptr;
    for (std::size_t i = 0; i < node.inputs.size(); ++i)
      reads_data = reads_data || (is_data_[node.inputs[i]] && (!how || how->split_inputs[i]));
    std::fill_n(is_data_.begin() + node.first_output, node.output_count,
                reads_data && (!how || how->join == Tileable::Join::concatenate));
    if (!how || !reads_data) return std::nullopt;
    Traffic own;
    own.add(graph_, node, *how);
    return own.kernels == 0 || own.shared + own.summed <= own.split ? how : std::nullopt;
  }

  /// A tile of the chain must have all that the node reads, and the rows must still fall into enough tiles.
  bool fits(const Node& node, const Tileable& how, Stage stage) const {
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const Place place = places_[node.inputs[i]];
      if (place == Place::after || (place == Place::inside && !how.split_inputs[i])) return false;
    }
    return chain_.empty() || (stage == stage_ && std::gcd(rows_, how.rows) >= std::min(rows_, 4 * threads_));
  }

  const Graph& graph_;
  Index threads_;
  std::vector<Place> places_;  // of each value
  std::vector<bool> is_data_;
  std::vector<Id> before_, chain_, after_;
  Stage stage_ = Stage::forward;
  Index rows_ = 0;
  Traffic traffic_;
};

/// A batch norm needs all its samples halfway through. As two passes, it can end one chain and start the next.
Computation with_norms_as_passes(const Computation& computation) {
  const Graph& graph = computation.graph();
  const Graph target = empty_like(graph);
  return computation.with_roots(transform(computation.roots(), target, [&](const Node& node, const Vars& inputs) {
    const bool splits =
        is_fused_batch_norm(node.op) && inputs[0].type().bytes() >= 16 * large_bytes && !tileable(graph, node);
    return splits ? node.op->lower(inputs).value() : target.add(node.op, inputs);
  }));
}

bool has_large_kernels(const Graph& graph) {
  Index count = 0;
  for (Id id = 0; id < graph.node_count(); ++id) {
    const Node& node = graph.node(id);
    if (is_heavy(node.op) &&
        std::max(graph.type(node.inputs[0]).bytes(), graph.type(node.first_output).bytes()) >= large_bytes)
      ++count;
  }
  return count > 1;
}

}  // namespace

Computation tile(const Computation& computation, const CompileOptions& options) {
  // A profile is to show each step.
  if (options.device.cuda || computation.is_body || options.debug.profile || !fuses(options) ||
      !is_enabled(options.rewrites, "tile") || !has_large_kernels(computation.graph()))
    return computation;
  const Computation passes = with_norms_as_passes(computation);
  const std::vector<std::optional<Stage>> stages = passes.stages();
  ChainFinder finder(passes.graph(), options.device.threads);
  Vars roots = passes.roots();
  const std::vector<bool> live = live_nodes(passes.graph(), roots);  // with the inputs that no stage reads
  for (Id id = 0; id < std::ssize(live); ++id) {
    if (live[id]) finder.add(id, stages[id].value_or(Stage::forward));
  }
  finder.close();
  if (!finder.has_tiled) return computation;
  for (Var& root : roots) root = finder.result[root.id()];
  return passes.with_roots(roots);
}

}  // namespace cotan::detail
