// Attention that never holds all its weights: a scan takes a block of queries at a time.
#include <bit>
#include <cotan/io/c/lowering.hpp>
#include <cotan/ops/elementwise.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/logic.hpp>
#include <cotan/ops/matmul.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/nodes/attention.hpp>
#include <cotan/ops/reduce.hpp>
#include <cotan/ops/scan.hpp>

namespace cotan::c {
namespace {

constexpr double hidden_score = -std::numeric_limits<double>::infinity();

/// Each is [samples, heads, steps, ...], or has 1 for some of those. The queries are from step `first`.
struct Heads {
  Var queries, keys, values, mask;
  Index first;
};

Var attend_block(const detail_::AttentionSettings& settings, const Heads& all, const Var& queries, const Var& steps,
                 const Var& mask) {
  Var scores = matmul(queries, transpose(all.keys));
  if (settings.masked) scores = mask.dtype() == DType::boolean ? where(mask, scores, hidden_score) : scores + mask;
  if (settings.causal) {
    const Var places = arange(scores.graph(), all.keys.size(2), steps.dtype());
    scores = where((places <= steps) & (places > steps - static_cast<double>(settings.window)), scores, hidden_score);
  }
  // The weights are divided by their total last. Until then this keeps the sum of large values from overflowing.
  const double share = 1 / static_cast<double>(std::bit_ceil(static_cast<std::size_t>(all.keys.size(2))));
  const Var top = max(scores, {-1}, {.keep_axes = true});
  const Var weights = exp(scores - where(equal(top, hidden_score), 0, top)) * share;
  const Var total = sum(weights, {-1}, {.keep_axes = true});
  return matmul(weights, all.values) * (1 / where(equal(total, 0), 1, total));
}

Var attend_by_blocks(const detail_::AttentionSettings& settings, const Heads& all) {
  constexpr Index most_scores = 1 << 13;  // which stay in the first cache
  const Index count = all.queries.size(2);
  const Index rows = even_block(count, std::max<Index>(most_scores / all.keys.size(2) / all.keys.size(1), 24));
  const auto in_blocks = [&](const Var& x) {
    const Var whole = count % rows == 0 ? x : pad(x, {0, 0, 0, 0}, {0, 0, rows - count % rows, 0});
    return transpose(reshape(whole, {x.size(0), x.size(1), -1, rows, x.size(3)}), {2, 0, 1, 3, 4});
  };
  const Var steps = arange(all.keys.graph(), count, all.keys.dtype()) + static_cast<double>(all.first);
  Vars stacks{in_blocks(all.queries), in_blocks(reshape(steps, {1, 1, count, 1}))};
  if (settings.masked && all.mask.size(2) > 1) stacks.push_back(in_blocks(all.mask));
  const auto body = [&](const Vars& /*carried*/, const Vars& own) -> Scanned {
    return {{}, {attend_block(settings, all, own[0], own[1], own.size() > 2 ? own[2] : all.mask)}};
  };
  const Var y = transpose(scan(body, {}, stacks).outputs[0], {1, 0, 3, 2, 4});
  return slice(reshape(y, {y.size(0), -1, y.size(3) * y.size(4)}), 1, {0, count});
}

}  // namespace

// Causal queries go in a few parts, each without the keys after it.
Var lowered(const detail_::FusedAttention& op, const Match& match) {
  const detail_::AttentionSettings& settings = op.settings;
  if (settings.dropout > 0) return op.lower(match.inputs)[0];
  const auto by_head = [&](const Var& x) {
    return transpose(reshape(x, {x.size(0), x.size(1), settings.heads, -1}), {0, 2, 1, 3});
  };
  const Var keys = by_head(match.inputs[1]);
  const Var values = by_head(match.inputs[2]);
  const Index queries = match.inputs[0].size(1);
  const Index size = even_block(queries, settings.causal ? std::max<Index>(queries / 4 + 1, 64) : queries);
  Vars parts;
  for (Index first = 0; first < queries; first += size) {
    const Index end = std::min(first + size, queries);
    const Index seen = settings.causal ? std::min(end, keys.size(2)) : keys.size(2);
    const auto cut = [](const Var& x, int axis, Index from, Index to) {
      return x.size(axis) > 1 ? slice(x, axis, {from, to}) : x;
    };
    const Var mask = settings.masked ? cut(cut(match.inputs[3], 2, first, end), 3, 0, seen) : Var();
    parts.push_back(attend_by_blocks(settings, {cut(by_head(match.inputs[0]), 2, first, end) * settings.scale,
                                                cut(keys, 2, 0, seen), cut(values, 2, 0, seen), mask, first}));
  }
  return concatenate(parts, 1);
}

}  // namespace cotan::c
