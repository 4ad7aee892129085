// Fuses elementwise ops into loops, and loops into the kernels before them. It changes no bit of any elementwise
// result, since each op still rounds its own.
#include <cotan/compiler/fusion/groups.hpp>
#include <cotan/compiler/packed.hpp>
#include <cotan/compiler/passes.hpp>
#include <cotan/engine/detail/scope.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/engine/primitives.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/norm/batch_norm.hpp>
#include <cotan/ops/norm/passes.hpp>

namespace cotan::detail_ {
namespace {

/// The graph of some steps.
class FusedGraph {
 public:
  explicit FusedGraph(const Graph& source)
      : source_(source), rebuilt_(empty_like(source)), renamed_(source.value_count(), -1) {}

  /// It copies a fused op, whose lists then have no spare room.
  void add(const FusedStep& step) {
    const Graph::Scope scope(rebuilt_, step.fused ? step.fused->parts[0].origin : step.node->origin);
    Vars inputs;
    for (const Id input : step.inputs)
      inputs.push_back(step.fused ? tensor(input) : shaped(input, step.node->inputs[inputs.size()]));
    const Vars outputs = rebuilt_.add(step.fused ? make_op(*step.fused) : step.node->op, inputs);
    for (std::size_t i = 0; i < outputs.size(); ++i) renamed_[step.outputs[i]] = outputs[i].id();
  }

  /// A tensor under the shape of a value that is all of it.
  Var shaped(Id whole, Id value) {
    if (renamed_[value] < 0 && value != whole) {
      const Graph::Scope scope(rebuilt_, source_.var(value).node().origin);
      renamed_[value] = reshape(tensor(whole), source_.type(value).shape).id();
    }
    return tensor(value);
  }

 private:
  Var tensor(Id value) {
    if (renamed_[value] < 0) {  // it is a leaf
      const Node& leaf = source_.var(value).node();
      const Graph::Scope scope(rebuilt_, leaf.origin);
      std::ranges::transform(rebuilt_.add(leaf.op, {}), renamed_.begin() + leaf.first_output, &Var::id);
    }
    return rebuilt_.var(renamed_[value]);
  }

  Graph source_, rebuilt_;
  std::vector<Id> renamed_;
};

}  // namespace

Computation fuse(const Computation& computation, const Compilation& how) {
  const Graph& graph = computation.graph();
  const std::vector<std::optional<Stage>> stages = computation.stages();
  const Views views(computation, stages, how.target);
  std::vector<FusedStep> steps = find_groups(graph, stages, views);

  Vars roots = computation.roots();
  std::vector<Id> tensors;
  for (const Var& root : roots) tensors.push_back(views.tensor(root.id()));
  const bool on_products = how.target.epilogues && how.runs("epilogue");
  const bool on_norms = how.target.epilogues && how.runs("absorb");
  attach_epilogues(steps, graph, tensors, [&](const OpPtr& op) {
    if (is_contraction(op) || (how.target.is_own_contraction != nullptr && how.target.is_own_contraction(op)))
      return on_products;
    return on_norms && (is_fused_batch_norm(op) || op_cast<Affine>(op) != nullptr || is_combine(op));
  });

  FusedGraph fused(graph);
  for (const FusedStep& step : steps) fused.add(step);
  for (std::size_t i = 0; i < roots.size(); ++i) roots[i] = fused.shaped(tensors[i], roots[i].id());
  return computation.with_roots(roots);
}

}  // namespace cotan::detail_
