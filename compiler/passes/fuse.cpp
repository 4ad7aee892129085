#include <cotan/compiler/fusion/groups.hpp>
#include <cotan/compiler/rewriter.hpp>
#include <cotan/engine/detail/scope.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/engine/primitives.hpp>
#include <cotan/ops/nodes/convolution.hpp>
#include <cotan/ops/nodes/matmul.hpp>
#include <cotan/ops/norm/batch_norm.hpp>
#include <cotan/ops/norm/passes.hpp>

namespace cotan::detail {
namespace {

/// The graph of some units.
class UnitGraph {
 public:
  explicit UnitGraph(const Graph& source)
      : source_(source), target_(empty_like(source)), renamed_(source.value_count(), -1) {}

  void add(Unit& unit) {
    const Graph::Scope scope(target_, unit.fused ? unit.fused->parts[0].origin : unit.node->origin);
    Vars inputs;
    for (const Id input : unit.inputs)
      inputs.push_back(unit.fused ? tensor(input) : shaped(input, unit.node->inputs[inputs.size()]));
    const Vars outputs = target_.add(unit.fused ? make_op(std::move(*unit.fused)) : unit.node->op, inputs);
    for (std::size_t i = 0; i < outputs.size(); ++i) renamed_[unit.outputs[i]] = outputs[i].id();
  }

  /// A tensor under the shape of a value that is all of it.
  Var shaped(Id whole, Id value) {
    if (renamed_[value] < 0 && value != whole) {
      const Graph::Scope scope(target_, source_.var(value).node().origin);
      renamed_[value] = reshape(tensor(whole), source_.type(value).shape).id();
    }
    return tensor(value);
  }

 private:
  Var tensor(Id value) {
    if (renamed_[value] < 0) {  // it is a leaf
      const Node& leaf = source_.var(value).node();
      const Graph::Scope scope(target_, leaf.origin);
      std::ranges::transform(target_.add(leaf.op, {}), renamed_.begin() + leaf.first_output, &Var::id);
    }
    return target_.var(renamed_[value]);
  }

  Graph source_, target_;
  std::vector<Id> renamed_;
};

}  // namespace

Demands fuse(const Demands& demands, const CompileOptions& options) {
  if (!fuses(options)) return demands;
  const Graph& graph = demands.graph();
  const std::vector<std::optional<Stage>> stages = demands.stages();
  const Views views(demands, stages, options.device);
  std::vector<Unit> units = find_groups(graph, stages, views);

  Vars roots = demands.roots();
  std::vector<Id> tensors;
  for (const Var& root : roots) tensors.push_back(views.tensor(root.id()));
  const bool on_products = !options.device.cuda && is_enabled(options.rewrites, "epilogue");
  const bool on_norms = !options.device.cuda && is_enabled(options.rewrites, "absorb");
  attach_epilogues(units, graph, tensors, [&](const OpPtr& op) {
    if (op_cast<MatMul>(op) != nullptr || op_cast<Convolution>(op) != nullptr) return on_products;
    return on_norms && (is_fused_batch_norm(op) || op_cast<Affine>(op) != nullptr || is_combine(op));
  });

  UnitGraph fused(graph);
  for (Unit& unit : units) fused.add(unit);
  for (std::size_t i = 0; i < roots.size(); ++i) roots[i] = fused.shaped(tensors[i], roots[i].id());
  return demands.with_roots(roots);
}

}  // namespace cotan::detail
