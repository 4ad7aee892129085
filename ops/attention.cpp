#include <cmath>
#include <cotan/engine/detail/checked.hpp>
#include <cotan/engine/detail/primitives.hpp>
#include <cotan/engine/detail/shapes.hpp>
#include <cotan/ops/activation.hpp>
#include <cotan/ops/attention.hpp>
#include <cotan/ops/gradient.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/logic.hpp>
#include <cotan/ops/matmul.hpp>
#include <cotan/ops/movement.hpp>
#include <cotan/ops/nodes/attention.hpp>
#include <cotan/ops/nodes/random.hpp>
#include <cotan/ops/reduce.hpp>

namespace cotan {
namespace {

using detail_::AttentionSettings;

Var composed_attention(const AttentionSettings& settings, const Vars& inputs) {
  constexpr double hidden = -std::numeric_limits<double>::infinity();
  const Graph& graph = inputs[0].graph();
  const auto by_head = [&](const Var& x) {
    return transpose(reshape(x, {x.size(0), x.size(1), settings.heads, x.size(2) / settings.heads}), {0, 2, 1, 3});
  };
  Var weights = matmul(by_head(inputs[0]) * settings.scale, transpose(by_head(inputs[1])));
  if (settings.masked)
    weights = inputs[3].dtype() == DType::boolean ? where(inputs[3], weights, hidden) : weights + inputs[3];
  if (settings.causal) {
    const Var distance = reshape(arange(graph, weights.size(2)), {weights.size(2), 1}) - arange(graph, weights.size(3));
    weights = where((distance >= 0) & (distance < settings.window), weights, hidden);
  }
  if (weights.size() > 0) {
    const Var is_blind = equal(max(weights, {-1}, {.keep_axes = true}), hidden);
    weights = where(is_blind, 0, softmax(where(is_blind, 0, weights)));
  }
  if (settings.dropout > 0)
    weights *=
        detail_::dropout_mask({inputs[settings.masked ? 4 : 3], settings.placement}, weights.type(), settings.dropout);
  return reshape(transpose(matmul(weights, by_head(inputs[2])), {0, 2, 1, 3}),
                 {inputs[0].size(0), inputs[0].size(1), inputs[2].size(2)});
}

/// x with its leading axes broadcast to `batch` and merged into one, before its last `kept`.
Var with_one_batch_axis(const Var& x, const Shape& batch, int kept) {
  const Shape rest = x.shape().slice(x.rank() - kept, x.rank());
  return reshape(broadcast_to(x, joined(batch, rest)), joined({element_count(batch)}, rest));
}

/// Returns the leading axes of the result.
Shape check_attention(const Var& query, const Var& key, const Var& value, const AttentionOptions& options) {
  const DType dtype = require_floating({query.type(), key.type(), value.type()});
  require(std::min({query.rank(), key.rank(), value.rank()}) >= 2,
          "each operand needs an axis of steps and one of features");
  require(query.size(-1) == key.size(-1), "a query has ", query.size(-1), " features, and a key ", key.size(-1));
  require(key.size(-2) == value.size(-2), "there are ", key.size(-2), " keys, and ", value.size(-2), " values");
  const Index heads = options.heads.value_or(1);
  for (const Index features : {query.size(-1), value.size(-1)})
    require(heads > 0 && features % heads == 0, features, " features do not fall into ", heads, " heads");
  require(!options.window || (options.causal && *options.window > 0), "a window of ", options.window.value_or(0),
          " needs .causal = true, and at least one key");
  require(std::isfinite(options.scale.value_or(1)), "the scale is ", options.scale.value_or(1));
  require(0 <= options.dropout && options.dropout < 1, "the rate of dropout must be in [0, 1), not ", options.dropout);
  require(options.dropout == 0 || options.random, "dropout needs a Random to draw from");

  Shape batch;
  for (const Var& x : {query, key, value}) batch = broadcast_shapes(batch, x.shape().slice(0, x.rank() - 2));
  if (!options.mask.has_value()) return batch;
  const Shape weights = joined(options.heads ? joined(batch, {heads}) : batch, {query.size(-2), key.size(-2)});
  require(options.mask.dtype() == DType::boolean || options.mask.dtype() == dtype, "the mask must be boolean or ",
          dtype, ", not ", options.mask.type());
  require(broadcasts_to(options.mask.shape(), weights), "the mask is ", options.mask.type(),
          ", which does not broadcast to the weights ", weights);
  return batch;
}

/// [samples or 1, heads or 1, queries or 1, keys or 1]
Var mask_of(const AttentionOptions& options, const Shape& batch) {
  const Var& given = options.mask;
  const int kept = options.heads ? 3 : 2;
  const Shape shape = padded_to_rank(given.shape(), batch.size() + kept);
  const Shape own = shape.slice(0, batch.size());
  const Var mask = with_one_batch_axis(reshape(given, shape), element_count(own) == 1 ? own : batch, kept);
  const Shape last = padded_to_rank(shape.slice(batch.size(), shape.size()), 3);
  return cast(reshape(mask, joined({mask.size(0)}, last)), compute_dtype(given.dtype()));
}

}  // namespace

Vars detail_::FusedAttentionGradient::lower(Vars inputs) const {
  for (Var& input : std::span(inputs).first(3)) input = apply(detail_::Identity{}, input);  // they may be one Var
  return gradients(composed_attention(settings, inputs), Vars(inputs.begin(), inputs.begin() + 3),
                   {.output_gradients = {inputs.back()}});
}

Types detail_::FusedAttention::setup(const Types& inputs) {
  return {{inputs[0].dtype, {inputs[0].shape[0], inputs[0].shape[1], inputs[2].shape[2]}}};
}

Vars detail_::FusedAttention::lower(const Vars& inputs) const { return {composed_attention(settings, inputs)}; }

std::optional<Vars> detail_::FusedAttention::bprop(const Adjoint& g) const {
  if (settings.masked && g.wants(3)) return std::nullopt;  // a learned mask's gradient needs all the weights
  Vars operands = g.inputs();
  operands.push_back(g.dy());
  Vars dx = apply_all(FusedAttentionGradient{settings}, operands);
  dx.resize(g.inputs().size());
  return dx;
}

Vars detail_::SeenKeys::lower(const Vars& inputs) {
  const Var& x = inputs[0];
  const Var& mask = inputs[1];
  if (x.size() == 0 || mask.size() == 0) return {x};
  const Var is_seen = mask.size(2) == 1 ? mask : max(cast(mask, DType::f32), {2}, {.keep_axes = true}) > 0;
  const Var by_head = reshape(x, {x.size(0), x.size(1), mask.size(1), x.size(2) / mask.size(1)});
  return {reshape(where(transpose(is_seen, {0, 3, 1, 2}), by_head, 0), x.shape())};
}

AxisRules detail_::SeenKeys::axes(const Types& in, const Types&) {
  const auto of_mask = [&](int axis) { return in[1].shape[axis] == 1 ? AxisRule::none : axis; };
  return {{AxisRule::keeps, {0, of_mask(0)}, {0}}, {AxisRule::keeps, {1, of_mask(3)}, {1}}};
}

Var attention(const Operand& query, const Operand& key, const Operand& value, const AttentionOptions& options) {
  return detail_::attend(query, key, value, options, /*hides_only_finite=*/false);
}

Var detail_::attend(const Var& query, const Var& key, const Var& value, const AttentionOptions& options,
                    bool hides_only_finite) {
  const Shape batch =
      detail_::checked("attention", {query, key, value}, [&] { return check_attention(query, key, value, options); });
  const Index heads = options.heads.value_or(1);
  const Index features = std::max<Index>(query.size(-1) / heads, 1);
  AttentionSettings settings{.heads = heads,
                             .scale = options.scale.value_or(1 / std::sqrt(features)),
                             .causal = options.causal,
                             .window = options.window.value_or(AxisRule::Window::endless),
                             .masked = options.mask.has_value(),
                             .dropout = query.graph().phase() == Phase::train ? options.dropout : 0,
                             .placement = {}};
  Vars inputs;
  for (const Var& x : {query, key, value})
    inputs.push_back(with_one_batch_axis(cast(x, compute_dtype(x.dtype())), batch, 2));
  if (settings.masked) inputs.push_back(mask_of(options, batch));
  if (settings.masked && !hides_only_finite && options.mask.dtype() == DType::boolean) {
    for (Var& x : std::span(inputs).subspan(1, 2)) x = apply(SeenKeys{}, x, inputs[3]);
  }
  if (settings.dropout > 0) {
    const Shape weights{element_count(batch), heads, query.size(-2), key.size(-2)};
    const detail_::Draws draws =
        detail_::next_draws(*options.random, query.graph(), weights, Line::current(), {1, 2, 3});
    inputs.push_back(draws.state);
    settings.placement = draws.placement;
  }
  const Var result = apply(detail_::FusedAttention{settings}, inputs);
  return cast(reshape(result, joined(batch, {query.size(-2), value.size(-1)})), query.dtype());
}

}  // namespace cotan
