// The op behind random draws, for exporters, and the draws of an op that makes its own and so never holds them all.
#pragma once

#include <cotan/engine/apply.hpp>
#include <cotan/ops/math/random.hpp>
#include <cotan/ops/random.hpp>

namespace cotan::detail_ {

/// For draws of the shape `from`, of which one run of axes gets other sizes.
Placement resized(Placement placement, const Shape& from, const Shape& to);

/// Turns a Random's state into a tensor of `Distribution()(stream, index)`.
template <class Distribution>
struct Draw {
  Type type;
  Distribution distribution;
  Placement placement;

  static std::string name() { return Distribution::name; }
  Types setup(const Types&) const { return {{require_floating({type}), type.shape}}; }
  Draw resized(const Types& out) const {
    return {out[0], distribution, detail_::resized(placement, type.shape, out[0].shape)};
  }
};

struct Draws {
  Var state;  ///< i64[2]: the key and the counter
  Placement placement;
};

/// Takes the next draws of `random` for a tensor of this shape. The samples are not along a `shared` axis.
Draws next_draws(const Random& random, const Graph& graph, const Shape& shape, const Line& line = Line::current(),
                 const Axes& shared = {});

/// What dropout multiplies by.
Var dropout_mask(const Draws& draws, const Type& type, double rate);

}  // namespace cotan::detail_
