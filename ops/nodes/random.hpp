// For an op that makes its own random draws, and so never holds them all.
#pragma once

#include <cotan/ops/math/random.hpp>
#include <cotan/ops/random.hpp>

namespace cotan::detail {

struct Draws {
  Var state;  ///< i64[2]: the key and the counter
  Placement placement;
};

/// Takes the next draws of `random` for a tensor of this shape. The samples are not along a `shared` axis.
Draws next_draws(const Random& random, const Graph& graph, const Shape& shape, const Line& line = Line::current(),
                 const Axes& shared = {});

bool is_uniform_draw(const OpPtr& op);
bool is_normal_draw(const OpPtr& op);

/// What dropout multiplies by.
Var dropout_mask(const Draws& draws, const Type& type, double rate);

}  // namespace cotan::detail
