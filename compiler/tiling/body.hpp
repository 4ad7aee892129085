// What a chain does to one tile.
#pragma once

#include <cotan/compiler/computation.hpp>
#include <cotan/compiler/tiling/chain.hpp>

namespace cotan::detail_ {

/// A tile's own rows, and those that it takes with its overlap.
struct TileRows {
  TileRows(const Chain& chain, Index tile)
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
using Cut = std::pair<Id, AxisPlace>;

/// What a chain reads from outside, the cut values first, and what others read of it.
struct Boundary {
  /// `readers` counts those of each value. The chain's own are taken off.
  Boundary(const Chain& chain, std::vector<Id>& readers);

  std::vector<Cut> inputs, outputs;
  Index varying = 0;
};

/// For the tiles of one form. The node has `inputs`: the boundary's, and perhaps more that an earlier body needs.
Computation body_of_tile(const Graph& source, const Chain& chain, const TileRows& rows, const Boundary& boundary,
                         const Vars& inputs);

}  // namespace cotan::detail_
