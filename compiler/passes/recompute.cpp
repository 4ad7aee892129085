// Computes a cheap value again where it is needed later, instead of storing it until then. Examples are 1 - y * y, and
// the activation of a norm.
#include <cotan/compiler/packed.hpp>
#include <cotan/compiler/passes.hpp>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/scope.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/ops/nodes/elementwise.hpp>
#include <cotan/ops/norm/passes.hpp>

namespace cotan::detail_ {
namespace {

/// A *stretch* is the nodes between two products or convolutions, within which maps can fuse. A value is *cheap* if
/// little work makes it from small operands and one tensor, its *source*, which a later stretch reads anyway.
class Recomputer {
 public:
  Recomputer(const Computation& computation, std::optional<Index> tiled_bytes)
      : roots_(computation.roots()),
        graph_(computation.graph()),
        tiled_bytes_(tiled_bytes),
        values_(graph_.value_count()) {
    const std::vector<std::optional<Stage>> stages = computation.stages();
    Id stretch = 0;
    for (Id id = 0; id < std::ssize(stages); ++id) {
      if (!stages[id]) continue;
      const Node& node = graph_.node(id);
      for (const Id input : node.inputs) values_[input].last_read = stretch;
      if (is_contraction(node.op)) ++stretch;
      values_[node.first_output].stretch = stretch;
    }
    for (Id id = 0; id < std::ssize(stages); ++id) {
      if (!stages[id] || stages[id] == Stage::prologue) continue;
      const Node& node = graph_.node(id);
      find_source(node);
      finds_any = finds_any || std::ranges::any_of(node.inputs, [&](Id input) { return pays(input, node); });
    }
  }

  Vars run() {
    const Graph rebuilt = empty_like(graph_);
    return transform(roots_, rebuilt, [&](const Node& node, Vars inputs) {
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        if (pays(node.inputs[i], node))
          inputs[i] = again(node.inputs[i], inputs[i], values_[node.first_output].stretch);
      }
      return rebuilt.add(node.op, inputs);
    });
  }

  bool finds_any = false;

 private:
  struct Value {
    Id stretch = 0, last_read = 0;
    Id source = -1;
    int cost = 0;  // in additions
    /// Its latest copy in the new graph, and the stretch that reads that.
    Id copy = -1, copied_for = -1;
  };

  /// Of one element, if the op is one to repeat.
  std::optional<int> cost_of(const OpPtr& op) const {
    if (const auto* map = op_cast<Map>(op)) return map->cost();
    if (!tiled_bytes_) return std::nullopt;
    return op_cast<Affine>(op) != nullptr || op_cast<Reshaping>(op) != nullptr ? std::optional(1) : std::nullopt;
  }

  bool is_whole_operand(Id input, const Node& node) const {
    return graph_.type(input).size() == graph_.type(node.first_output).size();
  }

  void find_source(const Node& node) {
    const int dearest = tiled_bytes_ ? 16 : 8;  // about as long as a trip to memory, or to a far cache, and back
    const std::optional<int> own = cost_of(node.op);
    const Type& type = graph_.type(node.first_output);
    if (!own || (tiled_bytes_ && (type.bytes() < *tiled_bytes_ || type.rank() == 0 || type.shape[0] == 1))) return;
    Value& value = values_[node.first_output];
    Id source = -1;
    int cost = *own;
    for (const Id input : node.inputs) {
      if (!is_whole_operand(input, node)) continue;
      const Value& operand = values_[input];
      const Id from = operand.source >= 0 ? operand.source : input;
      if (values_[from].last_read <= value.stretch || (source >= 0 && source != from)) return;
      source = from;
      cost += operand.cost;
    }
    if (source < 0 || cost > dearest) return;
    value.source = source;
    value.cost = cost;
  }

  /// A copy is never stored if its reader is a map, with which it fuses, or if it stays within a tile.
  bool pays(Id input, const Node& reader) const {
    const bool fuses = op_cast<Map>(reader.op) != nullptr && is_whole_operand(input, reader);
    const Id now = values_[reader.first_output].stretch - (is_contraction(reader.op) ? 1 : 0);
    return values_[input].source >= 0 && values_[input].stretch < now && (fuses || tiled_bytes_);
  }

  /// A fresh copy of `first`, which is the value `number` in the new graph.
  Var again(Id number, const Var& first, Id stretch) {
    Value& value = values_[number];
    const Graph& rebuilt = first.graph();
    if (std::exchange(value.copied_for, stretch) == stretch) return rebuilt.var(value.copy);
    const Node& old = graph_.var(number).node();
    Vars inputs = rebuilt.inputs_of(first.node());
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      if (is_whole_operand(old.inputs[i], old) && old.inputs[i] != value.source)
        inputs[i] = again(old.inputs[i], inputs[i], stretch);
    }
    const Graph::Scope scope(rebuilt, old.origin);
    return rebuilt.var(value.copy = rebuilt.add(old.op, inputs)[0].id());
  }

  Vars roots_;
  Graph graph_;
  std::optional<Index> tiled_bytes_;
  std::vector<Value> values_;
};

}  // namespace

Computation recompute(const Computation& computation, std::optional<Index> tiled_bytes) {
  Recomputer recomputer(computation, tiled_bytes);
  return recomputer.finds_any ? computation.with_roots(recomputer.run()) : computation;
}

}  // namespace cotan::detail_
