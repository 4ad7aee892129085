#include <cotan/compiler/fusion/tiled_graph.hpp>
#include <cotan/engine/detail/scope.hpp>
#include <cotan/engine/detail/transform.hpp>
#include <cotan/ops/nodes/elementwise.hpp>
#include <cotan/ops/nodes/movement.hpp>
#include <cotan/ops/norm/passes.hpp>
#include <cotan/ops/scan/node.hpp>
#include <map>
#include <numeric>

namespace cotan::detail {

/// Each map leads from a value of the source to its number in the scan's graph.
struct TiledGraph::Body {
  Index tiles;
  std::vector<Id> nodes{};
  std::map<Id, Id> sliced{}, captured{}, computed{};
};

TiledGraph::TiledGraph(const Graph& source)
    : source_(source), target_(empty_like(source)), renamed_(source.value_count()), recipes_(source.value_count()) {}

void TiledGraph::add_node(Id id) {
  const Node& node = source_.node(id);
  const Graph::Scope scope(target_, node.origin);
  Vars inputs;
  for (const Id input : node.inputs) inputs.push_back((*this)[input]);
  rename(node, target_.add(node.op, inputs));
  if (op_cast<Reshaping>(node.op) == nullptr) return;
  Recipe& recipe = recipes_[node.first_output] = recipes_[node.inputs[0]];
  const std::optional<Tileable> how = tileable(source_, node);
  recipe.rows = how ? std::gcd(recipe.rows, how->rows) : 1;
}

void TiledGraph::add_chain(const std::vector<Id>& chain, Index tiles) {
  Body body{.tiles = tiles};
  // A gradient of weights waits for the next kernel, so that the maps before and after it become one loop.
  std::optional<Id> waiting;
  for (const Id id : chain) {
    const Node& node = source_.node(id);
    if (!is_heavy(node.op)) {
      include(body, id);
      continue;
    }
    if (waiting) include(body, *waiting);
    waiting = tiling_of(node).join == Tileable::Join::add ? std::optional(id) : std::nullopt;
    if (!waiting) include(body, id);
  }
  if (waiting) include(body, *waiting);

  const Vars stacks = add_scan(body);
  for (const Id id : chain) {
    const Node& node = source_.node(id);
    if (op_cast<Reshaping>(node.op) != nullptr) {
      add_node(id);  // a stack of its own would be a copy
    } else {
      const Graph::Scope scope(target_, node.origin);
      const auto first = stacks.begin() + body.computed.at(node.first_output);
      rename(node, join_tiles(tiling_of(node), {first, first + node.output_count}, source_.output_types(node), tiles));
    }
    note_recipe(node, body);
  }
}

void TiledGraph::rename(const Node& node, const Vars& outputs) {
  std::ranges::transform(outputs, renamed_.begin() + node.first_output, &Var::id);
}

void TiledGraph::include(Body& body, Id id) const {
  const Node& node = source_.node(id);
  const Tileable how = tiling_of(node);
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    const Id input = node.inputs[i];
    if (!how.split_inputs[i]) {
      body.captured[input] = -1;
    } else if (!body.computed.contains(input)) {
      const bool again = recipes_[input].from >= 0 && recipes_[input].rows % body.tiles == 0;
      again ? include(body, source_.producer(input)) : void(body.sliced[input] = -1);
    }
  }
  body.nodes.push_back(id);
  for (Id i = 0; i < node.output_count; ++i) body.computed[node.first_output + i] = -1;
}

void TiledGraph::note_recipe(const Node& node, const Body& body) {
  constexpr int dearest = 16;  // about as long as a trip to memory and back
  const Tileable how = tiling_of(node);
  Recipe recipe{.rows = how.rows};
  if (const auto* map = op_cast<Map>(node.op)) {
    functors::All::visit(map->functor, [&](auto functor) { recipe.cost = functor.cost; });
  } else if (op_cast<Affine>(node.op) != nullptr) {
    recipe.cost = 2;
  } else if (op_cast<Reshaping>(node.op) == nullptr) {
    return;
  }
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    if (!how.split_inputs[i]) continue;
    const Id input = node.inputs[i];
    const Recipe before = body.sliced.contains(input) ? Recipe{input} : recipes_[input];
    if (before.from < 0 || (recipe.from >= 0 && recipe.from != before.from)) return;
    recipe = {before.from, std::gcd(recipe.rows, before.rows), recipe.cost + before.cost};
  }
  if (recipe.cost <= dearest) recipes_[node.first_output] = recipe;
}

// Returns a stack of each value of the body.
Vars TiledGraph::add_scan(Body& body) const {
  const Graph::Scope scope(target_, source_.node(body.nodes[0]).origin);
  Scan op{.body = empty_like(source_),
          .next = {},
          .sliced = static_cast<Id>(body.sliced.size()),
          .arguments = static_cast<Id>(body.sliced.size() + body.captured.size()),
          .length = body.tiles,
          .reverse = false,
          .recompute = false,
          .over_tiles = true};
  Vars inputs;
  const auto add_argument = [&](const Type& type, const Var& outside) {
    inputs.push_back(outside);
    return op.body.input(message(inputs.size()), type.shape, type.dtype).id();
  };
  for (auto& [value, inner] : body.sliced) {
    const Type type = tile_of(source_.type(value), body.tiles);
    inner = add_argument(type, reshape((*this)[value], stacked(type, body.tiles).shape));
  }
  for (auto& [value, inner] : body.captured) inner = add_argument(source_.type(value), (*this)[value]);
  for (const Id id : body.nodes) add_to_body(op.body, body, source_.node(id));
  return target_.add(make_op(std::move(op)), inputs);
}

void TiledGraph::add_to_body(const Graph& graph, Body& body, const Node& node) const {
  const Graph::Scope scope(graph, node.origin);
  const Tileable how = tiling_of(node);
  Vars operands;
  for (const Id input : node.inputs) {
    const std::map<Id, Id>& own = body.computed.contains(input) ? body.computed : body.sliced;
    operands.push_back(graph.var((how.split_inputs[operands.size()] ? own : body.captured).at(input)));
  }
  Id value = node.first_output;
  for (const Var& output : add_for_tile(node.op, how, operands, source_.output_types(node), body.tiles))
    body.computed[value++] = output.id();
}

}  // namespace cotan::detail
