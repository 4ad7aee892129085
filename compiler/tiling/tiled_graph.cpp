#include <cotan/compiler/passes.hpp>
#include <cotan/compiler/planned.hpp>
#include <cotan/compiler/tiling/tiled_graph.hpp>
#include <cotan/engine/detail/scope.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/nodes/movement.hpp>
#include <cotan/ops/nodes/reduce.hpp>
#include <cotan/ops/reduce.hpp>
#include <set>

namespace cotan::detail {
namespace {

/// A tile's own rows, and those that it takes with its overlap.
struct Rows {
  Rows(const Chain& chain, Index tile)
      : first(chain.rows() * tile / chain.tiles),
        last(chain.rows() * (tile + 1) / chain.tiles),
        from(std::max<Index>(first - chain.overlap(), 0)),
        to(std::min(last + chain.overlap(), chain.rows())) {}

  Index own() const { return last - first; }
  Index taken() const { return to - from; }
  /// Equal for tiles that can share a body.
  std::array<Index, 3> form() const { return {own(), taken(), first - from}; }

  Index first, last, from, to;
};

/// A value of the source, as a chain reads it or makes it. Without an axis, each tile has all of it.
using Cut = std::pair<Id, Place>;

/// What a chain reads from outside, the cut values first, and what others read of it.
struct Boundary {
  Boundary(const Chain& chain, std::vector<Id>& readers) {
    std::set<Cut> known;
    for (const Link& link : chain.links) {
      const Node* node = link.node;
      const Passage& passage = link.passage;
      for (std::size_t i = 0; i < node->inputs.size(); ++i) {
        if (known.emplace(node->inputs[i], passage.inputs[i]).second)
          inputs.emplace_back(node->inputs[i], passage.inputs[i]);
        --readers[node->inputs[i]];
      }
      for (Id i = 0; i < node->output_count; ++i) known.emplace(node->first_output + i, passage.outputs[i]);
    }
    varying = std::ranges::stable_partition(inputs, &Place::has_axis, &Cut::second).begin() - inputs.begin();
    // A reshape is done again outside, where it needs no memory of its own.
    for (auto link = chain.links.rbegin(); link != chain.links.rend(); ++link) {
      const Node& node = *link->node;
      if (link->passage.merge == AxisRule::moments) ++readers[node.first_output];  // the variance needs the mean
      for (Id i = node.output_count - 1; i >= 0; --i) {
        if (readers[node.first_output + i] == 0) continue;
        op_cast<Reshaping>(node.op) != nullptr
            ? void(++readers[node.inputs[0]])
            : void(outputs.emplace_back(node.first_output + i, link->passage.outputs[i]));
      }
    }
    std::ranges::reverse(outputs);
  }

  std::vector<Cut> inputs, outputs;
  Index varying;
};

/// Builds what a chain does to the tiles of one form.
class TileBody {
 public:
  TileBody(const Graph& source, const Chain& chain, const Rows& rows)
      : source_(source), graph_(empty_like(source)), chain_(chain), rows_(rows) {}

  /// The node has `inputs`: the boundary's, and perhaps more that an earlier body needs.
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
      link.is_kernel&& link.passage.kind == AxisRule::sums ? void(waiting = &link) : add(link);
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
    for (const Place place : passage.outputs)
      types.push_back(type_of({node->first_output + types.size(), place}, rows_.taken()));
    const bool rounds_later = sums && op_cast<Sum>(node->op) != nullptr;  // only once, after all tiles
    const Vars outputs = rounds_later ? apply_all(Sum{types[0].shape, /*wide=*/true}, inputs)
                                      : add_resized(graph_, node->op, inputs, types);
    for (Id i = 0; i < node->output_count; ++i) values_[{node->first_output + i, passage.outputs[i]}] = outputs[i];
  }

  const Graph& source_;
  Graph graph_;
  const Chain& chain_;
  Rows rows_;
  std::map<Cut, Var> values_;
};

/// A few rows are added in the loop that reads the result.
Var sum_of_rows(const Var& table) {
  if (table.size(0) > 4) return sum(table, {0});
  Var total = select(table, 0, 0);
  for (Index row = 1; row < table.size(0); ++row) total += select(table, 0, row);
  return total;
}

/// An output without the axis, from a `table` with a row for each tile. `means` is that of the node's first output.
Var merged(const Link& link, const Chain& chain, const Var& table, const Var& means) {
  if (link.passage.kind == AxisRule::keeps) return select(table, 0, 0);  // they are all the same
  if (link.passage.merge == AxisRule::add) return sum_of_rows(table);
  if (link.passage.merge == AxisRule::max) return max(table, {0});
  const Var weights = table.graph().constant(
      generate({table.dtype(), {chain.tiles, 1}}, [&](Index tile) { return Rows(chain, tile).own(); }));
  const auto mean_of_rows = [&](const Var& rows) {
    return sum(weights * rows, {0}) / static_cast<double>(chain.rows());
  };
  const Var first = select(means, 0, 0);  // measuring from one of the means keeps a constant channel exact
  const Var mean = first + mean_of_rows(means - first);
  return table.is(means) ? mean : mean_of_rows(table + square(means - mean));
}

}  // namespace

TiledGraph::TiledGraph(const Vars& roots, const Compilation& how)
    : source_(roots[0].graph()),
      target_(empty_like(source_)),
      body_how_(how),
      renamed_(source_.value_count()),
      readers_(renamed_) {
  body_how_.device.threads = 1;
  body_how_.target.tiles.reset();
  body_how_.rewrites.rules.clear();  // they have seen these nodes, and in their users' shapes
  for (const Var& root : roots) ++readers_[root.id()];
  for_each_live(roots, [&](const Node& node) {
    for (const Id input : node.inputs) ++readers_[input];
  });
}

void TiledGraph::add_node(const Node& node) {
  const Graph::Scope scope(target_, node.origin);
  Vars inputs;
  for (const Id input : node.inputs) inputs.push_back((*this)[input]);
  std::ranges::transform(target_.add(node.op, inputs), renamed_.begin() + node.first_output, &Var::id);
}

void TiledGraph::add_chain(const Chain& chain) {
  const Graph::Scope scope(target_, chain.links[0].node->origin);
  const Boundary boundary(chain, readers_);
  Vars inputs;
  Tiles op{.bodies = {}, .tiles = std::vector<Tiles::Tile>(chain.tiles), .varying = boundary.varying, .outputs = {}};
  for (const auto& [value, place] : boundary.inputs) {
    inputs.push_back((*this)[value]);
    if (!place.has_axis()) continue;
    const Stack stack = stack_of(inputs.back(), place, chain);
    inputs.back() = stack.tiles;
    for (Index tile = 0; tile < chain.tiles; ++tile)
      op.tiles[tile].offsets.push_back(stack.starts[tile] * size_of(stack.tiles.dtype()));
  }

  std::map<std::array<Index, 3>, std::pair<std::size_t, Types>> forms;
  std::vector<std::vector<Index>> starts(boundary.outputs.size(), {0});
  for (Index tile = 0; tile < chain.tiles; ++tile) {
    const Rows rows(chain, tile);
    if (!forms.contains(rows.form())) {
      const Computation body = TileBody(source_, chain, rows).build(boundary, inputs);
      forms[rows.form()] = {op.bodies.size(), types_of(body.outputs)};
      op.bodies.push_back(std::make_shared<Plan>(plan_body(body, inputs, body_how_)));
    }
    const auto& [body, types] = forms[rows.form()];
    op.tiles[tile].body = body;
    op.outputs = types;
    for (std::size_t i = 0; i < types.size(); ++i) {
      op.tiles[tile].offsets.push_back(starts[i].back() * size_of(types[i].dtype));
      starts[i].push_back(starts[i].back() + types[i].size());
      op.outputs[i].shape = {starts[i].back()};
    }
  }
  const Vars stacks = target_.add(make_op(std::move(op)), inputs);

  std::size_t next = 0;
  for (const Link& link : chain.links) {
    const Node& node = *link.node;
    if (op_cast<Reshaping>(node.op) != nullptr && readers_[node.first_output] > 0) add_node(node);
    const Graph::Scope of_link(target_, node.origin);
    Var means;
    for (; next < stacks.size() && &source_.var(boundary.outputs[next].first).node() == &node; ++next) {
      const auto& [value, place] = boundary.outputs[next];
      const Type& type = source_.type(value);
      if (place.has_axis()) {
        renamed_[value] = whole_of({stacks[next], starts[next], place.repeats(type)}, type).id();
      } else {
        const Var table = reshape(stacks[next], {chain.tiles, type.size()});
        if (!means.has_value()) means = table;
        renamed_[value] = reshape(cast(merged(link, chain, table, means), type.dtype), type.shape).id();
      }
    }
  }
}

TiledGraph::Stack TiledGraph::stack_of(const Var& whole, Place place, const Chain& chain) const {
  Stack stack{whole, {}, place.repeats(whole.type())};
  const Index row_size = whole.size() / chain.rows();
  Index end = 0;
  for (Index tile = 0; tile < chain.tiles; ++tile) {
    const Rows rows(chain, tile);
    stack.starts.push_back(stack.repeats == 1 ? rows.from * row_size
                                              : std::exchange(end, end + rows.taken() * row_size));
  }
  if (stack.repeats == 1) return stack;

  stack.starts.push_back(end);
  Var source = whole;
  while (made_by<Reshaping>(source) != nullptr) source = source.input(0);
  const auto earlier = stacks_.find(source.id());
  if (earlier != stacks_.end() && earlier->second.starts == stack.starts && earlier->second.repeats == stack.repeats)
    return earlier->second;

  const Var by_row = reshape(whole, {stack.repeats, chain.rows(), -1});
  Vars pieces;
  for (Index tile = 0; tile < chain.tiles; ++tile)
    pieces.push_back(reshape(slice(by_row, 1, {Rows(chain, tile).from, Rows(chain, tile).to}), {-1}));
  const bool are_alike = chain.overlap() == 0 && chain.rows() % chain.tiles == 0;  // and so take one copy, and not two
  stack.tiles =
      are_alike ? transpose(reshape(whole, {stack.repeats, chain.tiles, -1}), {1, 0, 2}) : concatenate(pieces, 0);
  return stack;
}

Var TiledGraph::whole_of(const Stack& stack, const Type& type) {
  if (stack.repeats == 1) return reshape(stack.tiles, type.shape);
  Vars pieces;
  for (std::size_t tile = 0; tile + 1 < stack.starts.size(); ++tile)
    pieces.push_back(reshape(slice(stack.tiles, 0, {stack.starts[tile], stack.starts[tile + 1]}), {stack.repeats, -1}));
  const Var whole = concatenate(pieces, 1);
  stacks_.emplace(whole.id(), stack);
  return reshape(whole, type.shape);
}

}  // namespace cotan::detail
