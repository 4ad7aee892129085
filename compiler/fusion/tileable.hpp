// Which ops can work on a batch one tile at a time. A tile of a tensor is one of some equal parts of its first axis.
#pragma once

#include <cotan/engine/op.hpp>

namespace cotan::detail {

struct Tileable {
  /// How the tiles' results make the node's.
  enum class Join : std::uint8_t { concatenate, add, pool_moments };

  /// The count of tiles must divide this.
  Index rows;
  /// Whether a tile needs only its own part of each input.
  std::vector<bool> split_inputs;
  Join join;
};

std::optional<Tileable> tileable(const Graph& graph, const Node& node);

/// A product, a convolution, a pooling or a norm. Other tileable ops fuse with their neighbours anyway.
bool is_heavy(const OpPtr& op);

/// A tile's share of a type.
Type tile_of(Type whole, Index tiles);

/// Adds the node for one tile to the graph of these inputs. `outputs` are the types for the whole batch.
Vars add_for_tile(const OpPtr& op, const Tileable& how, const Vars& inputs, const Types& outputs, Index tiles);

/// The outputs for the whole batch, from a stack of each with an entry for each tile.
Vars join_tiles(const Tileable& how, const Vars& stacks, const Types& outputs, Index tiles);

}  // namespace cotan::detail
