#include <cotan/compiler/passes.hpp>
#include <cotan/compiler/planned.hpp>
#include <cotan/compiler/tiling/tiled_graph.hpp>
#include <cotan/engine/detail/scope.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/nodes/movement.hpp>
#include <cotan/ops/reduce.hpp>

namespace cotan::detail {
namespace {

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
      generate({table.dtype(), {chain.tiles, 1}}, [&](Index tile) { return TileRows(chain, tile).own(); }));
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
    const TileRows rows(chain, tile);
    if (!forms.contains(rows.form())) {
      const Computation body = body_of_tile(source_, chain, rows, boundary, inputs);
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
  std::vector<Stack> results;
  for (const Var& output : target_.add(make_op(std::move(op)), inputs))
    results.push_back({output, starts[results.size()]});
  put_together(chain, boundary, results);
}

void TiledGraph::put_together(const Chain& chain, const Boundary& boundary, const std::vector<Stack>& stacks) {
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
        renamed_[value] = whole_of({stacks[next].tiles, stacks[next].starts, place.repeats(type)}, type).id();
      } else {
        const Var table = reshape(stacks[next].tiles, {chain.tiles, type.size()});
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
    const TileRows rows(chain, tile);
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
    pieces.push_back(reshape(slice(by_row, 1, {TileRows(chain, tile).from, TileRows(chain, tile).to}), {-1}));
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
