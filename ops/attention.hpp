// Scaled dot-product attention: softmax(query key' * scale + mask) value. On the CPU it never holds the weights of more
// than a few queries, forward or backward, so its memory is linear in the length.
#pragma once

#include <cotan/ops/random.hpp>

namespace cotan {

struct AttentionOptions {
  /// It broadcasts to [..., queries, keys], or with `heads` to [..., heads, queries, keys]. A boolean one is true where
  /// a query may see a key. One of the query's dtype is added to the scores.
  Var mask{};
  /// Query i sees no key after key i. With a `window` it sees only so many, the last of which is key i.
  bool causal = false;
  std::optional<Index> window{};
  /// The last axis of each operand falls into so many heads, which attend on their own. That needs no transposes.
  std::optional<Index> heads{};
  /// One over the square root of a head's features otherwise.
  std::optional<double> scale{};
  /// The rate of dropout on the weights in training, and where it draws from.
  double dropout = 0;
  std::optional<Random> random{};
};

/// From query[..., queries, features], key[..., keys, features] and value[..., keys, outputs] to [..., queries,
/// outputs]. The leading axes broadcast. A query that sees no key gives zeros, and has gradients of zero. A key that a
/// boolean mask hides from every query has no effect, even if it or its value is NaN.
Var attention(const Operand& query, const Operand& key, const Operand& value, const AttentionOptions& options = {});

}  // namespace cotan
