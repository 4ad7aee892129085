#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/ops/samples/resized.hpp>
#include <cotan/ops/scan/node.hpp>

namespace cotan::detail_ {
namespace {

bool have_alike_bodies(const Scan& a, const Scan& b) {
  if (a.next != b.next || a.reverse != b.reverse || a.body.node_count() != b.body.node_count()) return false;
  for (Id id = a.arguments; id < a.body.node_count(); ++id) {
    const Node& node = a.body.node(id);
    if (!std::ranges::equal(node.inputs, b.body.node(id).inputs) || !is_resized(node.op, b.body, b.body.node(id)))
      return false;
  }
  return true;
}

}  // namespace

bool is_resized(const OpPtr& op, const Graph& graph, const Node& other) {
  if (op->type_hash != other.op->type_hash) return false;
  if (const auto* read = op_cast<Read>(op))  // a function may make a setting, such as a Random, each time it is called
    return read->parameter == op_cast<Read>(other.op)->parameter || read->parameter.role() == Role::setting;
  if (const auto* scan = op_cast<Scan>(op)) return have_alike_bodies(*scan, *op_cast<Scan>(other.op));
  if (!is_pure(op)) return op->name() == other.op->name();
  const Types outputs = graph.output_types(other);
  const OpPtr resized = op->resized(outputs);
  return resized ? resized->equals(*other.op->resized(outputs))
                 : op->equals(*other.op);  // which spells out a size of -1
}

}  // namespace cotan::detail_
