#include <cotan/compiler/passes.hpp>
#include <cotan/compiler/planned.hpp>
#include <cotan/compiler/tiling/tiled_graph.hpp>
#include <cotan/engine/detail/scope.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/ops/elementwise.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/nodes/movement.hpp>
#include <cotan/ops/reduce.hpp>

namespace cotan::detail_ {
namespace {

/// A few rows are added in the loop that reads the result.
Var sum_of_rows(const Var& table) {
  if (table.size(0) > 4) return sum(table, {0});
  Var total = select(table, 0, 0);
  for (Index row = 1; row < table.size(0); ++row) total += select(table, 0, row);
  return total;
}

/// Each row of a `table` is a tile's, and counts by that tile's size.
Var mean_of_rows(const Var& table, const Chain& chain) {
  const Var weights = table.graph().constant(
      generate({table.dtype(), {chain.tiles, 1}}, [&](Index tile) { return TileRows(chain, tile).own(); }));
  return sum(weights * table, {0}) / static_cast<double>(chain.rows());
}

/// Makes a node's outputs without the axis, in their order, each from a table with a row for each tile.
struct TileMerger {
  Var operator()(const Var& table) {
    if (passage.kind == AxisRule::keeps) return select(table, 0, 0);  // they are all the same
    if (passage.merge == AxisRule::add) return sum_of_rows(table);
    if (passage.merge == AxisRule::max) return max(table, {0});
    if (deviations.has_value()) return mean_of_rows(table + square(deviations), chain);
    const Var first = select(table, 0, 0);  // measuring from one of the means keeps a constant channel exact
    Var mean = first + mean_of_rows(table - first, chain);
    deviations = table - mean;
    return mean;
  }

  const Passage& passage;
  const Chain& chain;
  Var deviations{};  // of the tiles' means, which come before their variances
};

}  // namespace

TiledGraph::TiledGraph(const Vars& roots, Compilation how)
    : source_(roots[0].graph()),
      rebuilt_(empty_like(source_)),
      body_how_(std::move(how)),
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
  const Graph::Scope scope(rebuilt_, node.origin);
  Vars inputs;
  for (const Id input : node.inputs) inputs.push_back((*this)[input]);
  std::ranges::transform(rebuilt_.add(node.op, inputs), renamed_.begin() + node.first_output, &Var::id);
}

void TiledGraph::add_chain(const Chain& chain) {
  const Graph::Scope scope(rebuilt_, chain.links[0].node->origin);
  const Boundary boundary(chain, readers_);
  Vars inputs;
  Tiles op{.bodies = {}, .tiles = std::vector<Tiles::Tile>(chain.tiles), .varying = boundary.varying, .outputs = {}};
  for (const auto& [value, place] : boundary.inputs) {
    inputs.push_back((*this)[value]);
    if (!place.has_axis()) continue;
    const TileMajor laid_out = in_tile_order(inputs.back(), place, chain);
    inputs.back() = laid_out.tiles;
    for (Index tile = 0; tile < chain.tiles; ++tile)
      op.tiles[tile].offsets.push_back(laid_out.starts[tile] * size_of(laid_out.tiles.dtype()));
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
  std::vector<TileMajor> results;
  for (const Var& output : rebuilt_.add(make_op(std::move(op)), inputs))
    results.push_back({output, starts[results.size()]});
  put_together(chain, boundary, results);
}

void TiledGraph::put_together(const Chain& chain, const Boundary& boundary, const std::vector<TileMajor>& results) {
  std::size_t next = 0;
  for (const Link& link : chain.links) {
    const Node& node = *link.node;
    if (op_cast<Reshaping>(node.op) != nullptr && readers_[node.first_output] > 0) add_node(node);
    const Graph::Scope of_link(rebuilt_, node.origin);
    TileMerger merged{link.passage, chain};
    for (; next < results.size() && &source_.var(boundary.outputs[next].first).node() == &node; ++next) {
      const auto& [value, place] = boundary.outputs[next];
      const Type& type = source_.type(value);
      if (place.has_axis()) {
        renamed_[value] = whole_of({results[next].tiles, results[next].starts, place.repeats(type)}, type).id();
      } else {
        const Var table = reshape(results[next].tiles, {chain.tiles, type.size()});
        renamed_[value] = reshape(cast(merged(table), type.dtype), type.shape).id();
      }
    }
  }
}

TiledGraph::TileMajor TiledGraph::in_tile_order(const Var& whole, AxisPlace place, const Chain& chain) const {
  TileMajor laid_out{whole, {}, place.repeats(whole.type())};
  const Index row_size = whole.size() / chain.rows();
  Index end = 0;
  for (Index tile = 0; tile < chain.tiles; ++tile) {
    const TileRows rows(chain, tile);
    laid_out.starts.push_back(laid_out.repeats == 1 ? rows.from * row_size
                                                    : std::exchange(end, end + rows.taken() * row_size));
  }
  if (laid_out.repeats == 1) return laid_out;

  laid_out.starts.push_back(end);
  Var source = whole;
  while (made_by<Reshaping>(source) != nullptr) source = source.input(0);
  const auto earlier = laid_out_.find(source.id());
  if (earlier != laid_out_.end() && earlier->second.starts == laid_out.starts &&
      earlier->second.repeats == laid_out.repeats)
    return earlier->second;

  const Var by_row = reshape(whole, {laid_out.repeats, chain.rows(), -1});
  Vars pieces;
  for (Index tile = 0; tile < chain.tiles; ++tile)
    pieces.push_back(reshape(slice(by_row, 1, {TileRows(chain, tile).from, TileRows(chain, tile).to}), {-1}));
  const bool are_alike = chain.overlap() == 0 && chain.rows() % chain.tiles == 0;  // and so take one copy, and not two
  laid_out.tiles =
      are_alike ? transpose(reshape(whole, {laid_out.repeats, chain.tiles, -1}), {1, 0, 2}) : concatenate(pieces, 0);
  return laid_out;
}

Var TiledGraph::whole_of(const TileMajor& laid_out, const Type& type) {
  if (laid_out.repeats == 1) return reshape(laid_out.tiles, type.shape);
  Vars pieces;
  for (std::size_t tile = 0; tile + 1 < laid_out.starts.size(); ++tile)
    pieces.push_back(
        reshape(slice(laid_out.tiles, 0, {laid_out.starts[tile], laid_out.starts[tile + 1]}), {laid_out.repeats, -1}));
  const Var whole = concatenate(pieces, 1);
  laid_out_.emplace(whole.id(), laid_out);
  return reshape(whole, type.shape);
}

}  // namespace cotan::detail_
