#include <cotan/compiler/packed.hpp>
#include <cotan/compiler/passes.hpp>
#include <cotan/engine/detail/scope.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/ops/nodes/convolution.hpp>
#include <cotan/ops/nodes/elementwise.hpp>
#include <cotan/ops/nodes/matmul.hpp>

namespace cotan::detail {
namespace {

/// A *stretch* is the nodes between two products or convolutions, within which maps can fuse.
class Recomputer {
 public:
  explicit Recomputer(const Computation& computation)
      : roots_(computation.roots()),
        graph_(computation.graph()),
        stretch_(graph_.value_count()),
        last_read_(graph_.value_count()),
        origin_(graph_.value_count(), -1),
        depth_(graph_.value_count()),
        copies_(graph_.value_count()) {
    const std::vector<std::optional<Stage>> stages = computation.stages();
    Id stretch = 1;
    for (Id id = 0; id < std::ssize(stages); ++id) {
      if (!stages[id]) continue;
      const Node& node = graph_.node(id);
      for (const Id input : node.inputs) last_read_[input] = stretch;
      if (is_contraction(node.op)) ++stretch;
      stretch_[node.first_output] = stretch;
      if (stages[id] != Stage::prologue) find_origin(node);
    }
  }

  bool finds_any() const {
    bool any = false;
    for_each_live(roots_, [&](const Node& node) {
      any = any || std::ranges::any_of(node.inputs, [&](Id input) { return pays(input, node); });
    });
    return any;
  }

  Vars run() {
    const Graph target = empty_like(graph_);
    return transform(roots_, target, [&](const Node& node, Vars inputs) {
      for (std::size_t i = 0; i < inputs.size(); ++i) {
        if (pays(node.inputs[i], node)) inputs[i] = again(node.inputs[i], inputs[i], stretch_[node.first_output]);
      }
      return target.add(node.op, inputs);
    });
  }

 private:
  struct Copy {
    Id stretch = 0;
    Var var;
  };

  /// A value is cheap if a few quick maps make it from one tensor, its origin, and from single numbers. A lone tanh or
  /// sigmoid is too: it takes about as long as a trip to memory and back.
  void find_origin(const Node& node) {
    constexpr int deepest = 3;
    const auto* map = op_cast<Map>(node.op);
    if (map == nullptr) return;
    if (is_map<functors::Tanh>(node.op) || is_map<functors::Sigmoid>(node.op)) {
      origin_[node.first_output] = node.inputs[0];
      return;
    }
    bool quick = false;
    functors::All::visit(map->functor, [&](auto functor) { quick = functor.cost == 1; });
    Id operand = -1;
    for (const Id input : node.inputs) {
      if (graph_.type(input).rank() == 0) continue;
      quick = quick && graph_.type(input) == graph_.type(node.first_output) && (operand < 0 || operand == input);
      operand = input;
    }
    if (!quick || operand < 0 || depth_[operand] == deepest) return;
    origin_[node.first_output] = depth_[operand] == 0 ? operand : origin_[operand];
    depth_[node.first_output] = depth_[operand] + 1;
  }

  /// It does for a map in a later stretch, if the origin would otherwise be kept beside the value.
  bool pays(Id value, const Node& reader) const {
    const Id now = stretch_[reader.first_output];
    return origin_[value] >= 0 && stretch_[value] < now && last_read_[origin_[value]] > stretch_[value] &&
           op_cast<Map>(reader.op) != nullptr && graph_.type(value).shape == graph_.type(reader.first_output).shape;
  }

  /// A fresh copy of `first`, which is `value` in the new graph.
  Var again(Id value, const Var& first, Id stretch) {
    Copy& copy = copies_[value];
    if (copy.stretch == stretch) return copy.var;
    const Node& node = first.node();
    Vars inputs = first.graph().inputs_of(node);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const Id input = graph_.var(value).node().inputs[i];
      if (depth_[value] > 1 && inputs[i].rank() > 0) inputs[i] = again(input, inputs[i], stretch);
    }
    const Graph::Scope scope(first.graph(), node.origin);
    copy = {stretch, first.graph().add(node.op, inputs)[0]};
    return copy.var;
  }

  Vars roots_;
  Graph graph_;
  std::vector<Id> stretch_, last_read_, origin_;  // of each value
  std::vector<int> depth_;                        // how many quick maps lie between each and its origin
  std::vector<Copy> copies_;
};

}  // namespace

Computation recompute(const Computation& computation, const std::optional<TileLimits>&) {
  Recomputer recomputer(computation);
  return recomputer.finds_any() ? computation.with_roots(recomputer.run()) : computation;
}

}  // namespace cotan::detail
