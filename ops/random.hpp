// Random draws inside a graph. There is no global generator: each draw comes from a Random, which is ordinary state.
#pragma once

#include <cotan/engine/graph.hpp>

namespace cotan {

/// A shared handle to a key and a counter. Each use in a graph declares an update that advances the counter, so no
/// two uses draw alike, whether they are in one program or in several. A draw depends on the key, the counter and the
/// element's row-major index alone. In a graph with a Shard, that is its index in the whole batch's draw.
class Random {
 public:
  /// The first graph to use it gives it a key, from its own seed and the layer's path.
  Random() = default;
  explicit Random(std::uint64_t seed);

  /// i64[2]: the key and the counter.
  Parameter& state() { return state_; }
  const Parameter& state() const { return state_; }

  /// In [0, 1).
  Var uniform(const Graph& graph, const Shape& shape, DType dtype = DType::f32, Line line = Line::current()) const;

  /// With mean 0 and variance 1.
  Var normal(const Graph& graph, const Shape& shape, DType dtype = DType::f32, Line line = Line::current()) const;

  /// i64[...]: a class for each row of logits[..., classes], with the probabilities softmax(logits). One of -infinity
  /// is never drawn. A row with no other, or with NaN or infinity, is an error when the program runs.
  Var categorical(const Operand& logits) const;

 private:
  Parameter state_{Role::setting};
};

/// In training, zeroes each element with probability `rate`, which is in [0, 1), and scales the others to keep the
/// mean. In inference it does nothing. Along the `shared` axes all elements have the same fate.
Var dropout(const Operand& x, double rate, const Random& random, const Axes& shared = {});

}  // namespace cotan
