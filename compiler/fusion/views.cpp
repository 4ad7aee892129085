#include <cotan/compiler/fusion/views.hpp>
#include <cotan/ops/nodes/elementwise.hpp>
#include <cotan/ops/nodes/indexing.hpp>
#include <cotan/ops/nodes/movement.hpp>
#include <cotan/ops/nodes/reduce.hpp>

namespace cotan::detail_ {

NodeKind kind_of(const Graph& graph, const Node& node, const Target& target) {
  if (node.inputs.empty()) return NodeKind::leaf;
  const auto is_empty = [&](Id value) { return graph.type(value).shape.contains(0); };
  if (is_empty(node.first_output) || std::ranges::any_of(node.inputs, is_empty)) return NodeKind::other;
  const OpPtr& op = node.op;
  if (op_cast<Map>(op) != nullptr) return NodeKind::map;
  if (op_cast<Reshaping>(op) != nullptr || op_cast<Slice>(op) != nullptr || op_cast<Transpose>(op) != nullptr ||
      op_cast<Broadcast>(op) != nullptr || op_cast<StopGradient>(op) != nullptr)
    return NodeKind::view;
  if (op_cast<Sum>(op) != nullptr || op_cast<Max>(op) != nullptr)
    return target.loops_reduce ? NodeKind::reduction : NodeKind::other;
  const auto* insertion = op_cast<InsertSlices>(op);
  return insertion != nullptr && insertion->is_disjoint(graph.input_types(node)) ? NodeKind::insertion
                                                                                 : NodeKind::other;
}

Views::Views(const Computation& computation, const std::vector<std::optional<Stage>>& stages, const Target& target)
    : graph_(computation.graph()), kinds_(stages.size()), view_of_(graph_.value_count()), reads_(graph_.value_count()) {
  for (Id id = 0; id < std::ssize(stages); ++id) {
    if (!stages[id]) continue;
    const Node& node = graph_.node(id);
    kinds_[id] = kind_of(graph_, node, target);
    if (kinds_[id] == NodeKind::view) {
      add_view(id, node);
      continue;
    }
    for (const Id input : node.inputs) {
      if (kinds_[id] == NodeKind::other) {
        need_tensor(input);
      } else {
        ++reads_[view_of_[input] != nullptr ? view_of_[input]->tensor : input];
      }
    }
  }
  for (const Var& root : computation.roots()) need_tensor(root.id());
}

Views::View Views::view_of(Id value) const {
  return view_of_[value] != nullptr ? *view_of_[value] : View{value, 0, strides_of(graph_.type(value).shape)};
}

void Views::add_view(Id id, const Node& node) {
  const Shape& from = graph_.type(node.inputs[0]).shape;
  const Shape& to = graph_.type(node.first_output).shape;
  View view = view_of(node.inputs[0]);
  if (const auto* slice = op_cast<Slice>(node.op)) {
    for (int axis = 0; axis < to.size(); ++axis) {
      view.start += slice->region.start[axis] * view.strides[axis];
      view.strides[axis] *= slice->region.step[axis];
    }
  } else if (const auto* transpose = op_cast<Transpose>(node.op)) {
    view.strides = permute(view.strides, transpose->order);
  } else if (op_cast<Broadcast>(node.op) != nullptr) {
    view.strides = broadcast_strides(from, to, view.strides);
  } else if (const std::optional<Dims> strides = Access(from, view.strides).strides_over(to)) {
    view.strides = *strides;
  } else {  // a reshape that joins axes which do not lie in order
    kinds_[id] = NodeKind::copy;
    ++reads_[view.tensor];
    return;
  }
  view_of_[node.first_output] = &views_.emplace_back(view);
}

bool Views::is_whole(Id value) const {
  const View* view = view_of_[value];
  return view == nullptr ||
         Access(graph_.type(value).shape, view->strides, view->start).is_all_of(graph_.type(view->tensor).size());
}

void Views::need_tensor(Id value) {
  NodeKind& kind = kinds_[graph_.producer(value)];
  if (kind == NodeKind::view && !is_whole(value)) {
    kind = NodeKind::copy;
    ++reads_[view_of_[value]->tensor];
  }
  ++reads_[tensor(value)];
}

Id Views::tensor(Id value) const {
  return view_of_[value] != nullptr && is_whole(value) ? view_of_[value]->tensor : value;
}

Views::Source Views::source(Id value, const Shape& shape) const {
  const Type& type = graph_.type(value);
  if (view_of_[value] == nullptr && type.shape == shape) return {value, Access::dense(type.size())};
  const View view = view_of(value);
  return {view.tensor, {shape, broadcast_strides(type.shape, shape, view.strides), view.start}};
}

Views::Source Views::source_of_copy(const Node& node) const {
  const Id value = view_of_[node.first_output] != nullptr ? node.first_output : node.inputs[0];
  return source(value, graph_.type(value).shape);
}

}  // namespace cotan::detail_
