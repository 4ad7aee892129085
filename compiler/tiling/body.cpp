#include <cotan/compiler/tiling/body.hpp>
#include <cotan/engine/detail/scope.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/nodes/reduce.hpp>
#include <map>
#include <ranges>
#include <set>

namespace cotan::detail_ {
namespace {

class TileBody {
 public:
  TileBody(const Graph& source, const Chain& chain, const TileRows& rows)
      : source_(source), graph_(empty_like(source)), chain_(chain), rows_(rows) {}

  Computation build(const Boundary& boundary, const Vars& inputs) {
    Computation body{.inputs = {}, .outputs = {}, .gradients = {}, .updates = {}, .varying = boundary.varying};
    for (const Var& outside : inputs) {
      const std::size_t i = body.inputs.size();
      const Type type = i < boundary.inputs.size() ? type_of(boundary.inputs[i], rows_.taken()) : outside.type();
      body.inputs.push_back(graph_.input(message(i), type.shape, type.dtype));
      if (i < boundary.inputs.size()) values_[boundary.inputs[i]] = body.inputs[i];
    }
    // A gradient of weights waits for the next kernel, so that the maps before and after it become one loop.
    const Link* waiting = nullptr;
    for (const Link& link : chain_.links) {
      if (link.is_kernel && waiting != nullptr) add(*std::exchange(waiting, nullptr));
      if (link.is_kernel && link.passage.kind == AxisRule::sums) {
        waiting = &link;
      } else {
        add(link);
      }
    }
    if (waiting != nullptr) add(*waiting);
    for (const Cut& output : boundary.outputs) body.outputs.push_back(own_rows(output));
    return body;
  }

 private:
  Type type_of(const Cut& cut, Index rows) const {
    Type type = source_.type(cut.first);
    if (cut.second.has_axis()) type.shape[cut.second.axis] = type.shape[cut.second.axis] / chain_.rows() * rows;
    return type;
  }

  Var own_rows(const Cut& cut) const {
    const Var& value = values_.at(cut);
    if (!cut.second.has_axis() || rows_.own() == rows_.taken()) return value;
    const Var by_row = reshape(value, {cut.second.repeats(source_.type(cut.first)), rows_.taken(), -1});
    return reshape(slice(by_row, 1, {rows_.first - rows_.from, rows_.last - rows_.from}),
                   type_of(cut, rows_.own()).shape);
  }

  void add(const Link& link) {
    const Node* node = link.node;
    const Passage& passage = link.passage;
    const Graph::Scope scope(graph_, node->origin);
    const bool sums = passage.kind == AxisRule::sums;
    Vars inputs;
    for (const Id input : node->inputs) {
      const Cut cut{input, passage.inputs[inputs.size()]};
      inputs.push_back(sums ? own_rows(cut) : values_.at(cut));
    }
    Types types;
    for (const AxisPlace place : passage.outputs)
      types.push_back(type_of({node->first_output + types.size(), place}, rows_.taken()));
    const bool rounds_later = sums && op_cast<Sum>(node->op) != nullptr;  // only once, after all tiles
    const Vars outputs = rounds_later ? apply_all(Sum{types[0].shape, /*wide=*/true}, inputs)
                                      : add_resized(graph_, node->op, inputs, types);
    for (Id i = 0; i < node->output_count; ++i) values_[{node->first_output + i, passage.outputs[i]}] = outputs[i];
  }

  const Graph& source_;
  Graph graph_;
  const Chain& chain_;
  TileRows rows_;
  std::map<Cut, Var> values_;
};

}  // namespace

Boundary::Boundary(const Chain& chain, std::vector<Id>& readers) {
  std::set<Cut> known;
  for (const Link& link : chain.links) {
    const Node& node = *link.node;
    for (std::size_t i = 0; i < node.inputs.size(); ++i) {
      const Cut input{node.inputs[i], link.passage.inputs[i]};
      if (known.insert(input).second) inputs.push_back(input);
      --readers[input.first];
    }
    for (Id i = 0; i < node.output_count; ++i) known.emplace(node.first_output + i, link.passage.outputs[i]);
  }
  varying = std::ranges::stable_partition(inputs, &AxisPlace::has_axis, &Cut::second).begin() - inputs.begin();

  for (const Link& link : std::views::reverse(chain.links)) {
    const Node& node = *link.node;
    if (op_cast<Reshaping>(node.op) != nullptr) {  // it is done again outside, where it needs no memory of its own
      readers[node.inputs[0]] += readers[node.first_output];
      continue;
    }
    if (link.passage.merge == AxisRule::moments) ++readers[node.first_output];  // the variance needs the mean
    for (Id i = node.output_count - 1; i >= 0; --i) {
      if (readers[node.first_output + i] > 0) outputs.emplace_back(node.first_output + i, link.passage.outputs[i]);
    }
  }
  std::ranges::reverse(outputs);
}

Computation body_of_tile(const Graph& source, const Chain& chain, const TileRows& rows, const Boundary& boundary,
                         const Vars& inputs) {
  return TileBody(source, chain, rows).build(boundary, inputs);
}

}  // namespace cotan::detail_
