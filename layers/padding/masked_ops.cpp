#include <cotan/layers/detail/unknown_op.hpp>
#include <cotan/layers/padding/masked_ops.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/nodes/activation.hpp>
#include <cotan/ops/nodes/attention.hpp>
#include <cotan/ops/nodes/convolution.hpp>
#include <cotan/ops/nodes/cumsum.hpp>
#include <cotan/ops/nodes/guard.hpp>
#include <cotan/ops/nodes/indexing.hpp>
#include <cotan/ops/nodes/matmul.hpp>
#include <cotan/ops/nodes/pooling.hpp>
#include <cotan/ops/nodes/reduce.hpp>
#include <cotan/ops/norm/passes.hpp>
#include <cotan/ops/reduce.hpp>
#include <cotan/ops/scan.hpp>
#include <cotan/ops/scan/node.hpp>
#include <cotan/ops/sequence.hpp>

namespace cotan::detail_ {
namespace {

constexpr double minus_infinity = -std::numeric_limits<double>::infinity();

/// The value that has no effect on the op, as zero has none on a sum.
std::optional<double> neutral_value(const OpPtr& op) {
  if (const auto* pool = op_cast<Pooling>(op); pool != nullptr && !pool->scatter_to)
    return pool->is_max ? minus_infinity : 0;
  if (const auto* insert = op_cast<InsertSlices>(op)) return insert->background();
  if (const auto* lookup = op_cast<Gather>(op); lookup != nullptr && lookup->adds()) return 0;
  const bool is_linear =
      op_cast<Convolution>(op) != nullptr || op_cast<MatMul>(op) != nullptr || op_cast<CumulativeSum>(op) != nullptr;
  return is_linear ? std::optional(0.0) : std::nullopt;
}

/// Whether the op puts padding together with real steps, on a way that keeps the samples or sums over both axes.
bool reads_padding(const PaddedNode& padded, const Way& way) {
  if (way.is(AxisRule::slides)) return resizing_on(padded.graph, padded.node, way)->reads_padding;
  return way.is(AxisRule::sums) || (way.is(AxisRule::carries) && way.along->windows[way.input].last > 0);
}

bool sums_samples(const Way& way) { return way.across && way.across->kind == AxisRule::sums; }

std::vector<Padding> paddings_after(const PaddedNode& padded) {
  std::vector<Padding> outputs(padded.node.output_count);
  for (const Way& way : padded.ways) follow_way(padded.graph, padded.node, way, outputs);
  return outputs;
}

/// A sum, a maximum or the moments.
Masked masked_reduction(PaddedNode& padded) {
  Padding reduced;
  for (const Way& way : padded.ways) {
    if (way.is(AxisRule::sums) || sums_samples(way)) reduced.push_back(way.steps);
  }
  if (reduced.empty()) return {padded.added(), paddings_after(padded)};
  Var& x = padded.inputs[0];
  const Shape& shape = padded.graph.type(padded.node.first_output).shape;
  const Var is_real = real_elements(x, reduced);
  const Var count = count_masked(x, is_real, shape);
  if (is_moments(padded.node.op)) {
    const auto [mean, variance] = masked_moments(x, is_real, shape, count);
    return {{mean, variance}, paddings_after(padded), count};
  }
  const bool is_max = op_cast<Max>(padded.node.op) != nullptr;
  x = where(is_real, x, is_max ? minus_infinity : 0);
  const Var y = padded.added()[0];
  return {{is_max ? where(count > 0, y, 0) : y}, paddings_after(padded), count};
}

/// Which of a pool's spatial axes has the steps.
Index spatial_number(const Pooling& pool, const Steps& steps) {
  return steps.place.axis - (pool.options.layout == Layout::channels_last ? 1 : 2);
}

/// The op has divided by its count of taps in the padded batch. This is the share of those that a sample has alone.
Var share_of_taps(const PaddedNode& padded, const Pooling& pool, const Way& way, Index outputs) {
  const Window window = pool.window(types_of(padded.inputs));
  const Var& x = padded.inputs[0];
  const Index i = spatial_number(pool, way.steps);
  PoolOptions options{window.stride[i],
                      {window.before[i], window.after[i]},
                      window.dilation[i],
                      pool.options.round_up,
                      /*count_padding=*/false};
  const Index counted = pool.options.count_padding ? window.before[i] + window.after[i] : 0;
  if (pool.options.count_padding) options.padding = 0;
  const Var counts = sequence_mask(lengths_along(x, way.steps) + counted, window.input[i] + counted);
  const Var shares =
      average_pool(reshape(cast(counts, x.dtype()), {counts.size(0), 1, counts.size(1)}), window.kernel[i], options);
  return reshape(slice(shares, 2, {0, outputs}), {counts.size(0), outputs});
}

/// Mends what a pool has made of the neutral value.
Var finished_pool(const PaddedNode& padded, const Pooling& pool, const Way& way, Var y, const Padding& padding) {
  if (pool.is_max) return with_padding_of(y, padding, 0);
  if (pool.options.count_padding && !pool.options.round_up) return y;
  const Steps& steps = *std::ranges::find(padding, way.steps.place, &Steps::place);
  const Var share = share_of_taps(padded, pool, way, steps.count);
  return y / spread(where(share > 0, share, 1), steps, y.shape());
}

std::optional<Masked> masked_by_neutral_value(PaddedNode& padded) {
  const std::optional<double> neutral = neutral_value(padded.node.op);
  std::vector<Way> reading;
  for (const Way& way : padded.ways) {
    if (!way.keeps_samples() && !way.is(AxisRule::sums)) return std::nullopt;
    if (way.is(AxisRule::slides) && !resizing_on(padded.graph, padded.node, way)) return std::nullopt;
    if (!reads_padding(padded, way)) continue;
    if (!neutral) return std::nullopt;
    padded.inputs[way.input] = with_padding_of(padded.inputs[way.input], {way.steps}, *neutral);
    reading.push_back(way);
  }
  Masked masked{padded.added(), paddings_after(padded)};
  if (const auto* pool = op_cast<Pooling>(padded.node.op)) {
    for (const Way& way : reading)
      masked.outputs[0] = finished_pool(padded, *pool, way, masked.outputs[0], masked.paddings[0]);
  }
  return masked;
}

/// A reshape may put several steps together in one, and the last of those may be partly padding.
std::optional<Masked> masked_reshape(PaddedNode& padded) {
  const Type& type = padded.graph.type(padded.node.first_output);
  for (const Way& way : padded.ways) {
    const Type& lengths = padded.graph.type(way.steps.lengths);
    if (way.across && way.across->outputs[0].length(type) % lengths.shape[0] != 0) return std::nullopt;
    if (way.along->outputs[0].length(type) % way.steps.count == 0) continue;
    if (lengths.dtype != DType::i64) return std::nullopt;
    padded.inputs[0] = with_padding_of(padded.inputs[0], {way.steps}, 0);
  }
  return Masked{padded.added(), paddings_after(padded)};
}

/// A loop along the steps, whose states stand still in the padding.
std::optional<Masked> masked_scan(const PaddedNode& padded, const Scan& loop, const Way& way,
                                  const std::function<bool(Id)>& is_read) {
  const Id first = padded.node.first_output;
  const auto arguments = padded.inputs.begin();
  Masked masked{padded.added(), paddings_after(padded)};
  const auto is_shared = [&](Id state) { return way.across && !way.across->outputs[state].has_axis(); };
  bool must_stand_still = false;
  for (Id i = 0; i < loop.carried(); ++i) {
    if (!loop.reverse && !is_read(first + i)) continue;
    if (is_shared(i) && padded.inputs[i].type() == Type{DType::i64, {2}}) continue;  // it counts draws
    if (is_shared(i)) return std::nullopt;
    must_stand_still = true;
  }
  if (!must_stand_still) return masked;

  const auto body = [&](const Vars& states, const Vars& slices) {
    Vars values = states;
    values.insert(values.end(), slices.begin(), slices.end() - 1);
    values.insert(values.end(), arguments + loop.carried() + loop.sliced, padded.inputs.end());
    Scanned step{{}, loop.replay(values)};
    for (Id i = 0; i < loop.carried(); ++i) {
      Shape shape = Shape::filled(states[i].rank(), 1);
      if (way.across && !is_shared(i)) shape[way.across->outputs[i].axis] = slices.back().size();
      const Var& next = step.outputs[loop.next[i]];
      step.carried.push_back(is_shared(i) ? next : where(reshape(slices.back(), shape), next, states[i]));
    }
    return step;
  };
  Vars sliced(arguments + loop.carried(), arguments + loop.carried() + loop.sliced);
  Var is_real;
  for (const Way& each : padded.ways) {
    const Var own = sequence_mask(lengths_along(padded.inputs[each.input], each.steps), loop.length);
    is_real = is_real.has_value() ? is_real & own : own;
  }
  sliced.push_back(transpose(is_real));
  const Scanned result = scan(body, {arguments, arguments + loop.carried()}, sliced,
                              {.reverse = loop.reverse, .recompute = loop.recompute});
  masked.outputs = result.carried;
  masked.outputs.insert(masked.outputs.end(), result.outputs.begin(), result.outputs.end());
  return masked;
}

/// Attention along the steps does not see padded keys.
Masked masked_attention(PaddedNode& padded, AttentionSettings settings) {
  Vars& inputs = padded.inputs;
  const Padding& queries = padded.paddings[0];
  Padding keys = padded.paddings[1];
  if (padded.paddings[2] != keys) keys.insert(keys.end(), padded.paddings[2].begin(), padded.paddings[2].end());
  if (keys.empty() || (settings.causal && keys == queries)) return {padded.added(), {queries}};
  const Var is_real = real_elements(inputs[1], keys);
  const Var is_seen = reshape(is_real, {is_real.size(0), 1, 1, is_real.size(1)});
  if (!std::exchange(settings.masked, true)) {
    inputs.insert(inputs.begin() + 3, is_seen);
  } else {
    inputs[3] = is_floating(inputs[3].dtype()) ? where(is_seen, inputs[3], minus_infinity) : is_seen & inputs[3];
  }
  return {{apply(FusedAttention{settings}, inputs)}, {queries}};
}

Masked masked_softmax(PaddedNode& padded) {
  Var& x = padded.inputs[0];
  const Var is_real = real_elements(x, padded.paddings[0]);
  // With minus infinity, a row without real steps would be NaN.
  x = where(is_real, x,
            x.dtype() == DType::f64 ? std::numeric_limits<double>::lowest() : std::numeric_limits<float>::lowest());
  return {{where(is_real, padded.added()[0], 0)}, {padded.paddings[0]}};
}

/// A lookup along the steps.
std::optional<Masked> masked_gather(PaddedNode& padded, const Gather& lookup) {
  Var& table = padded.inputs[0];
  if (!padded.paddings[1].empty()) {  // each real step reads what it names, as with take_along_axis
    table = with_padding_of(table, padded.paddings[0], 0);
    std::erase_if(padded.ways, [](const Way& way) { return way.input == 0; });
    return Masked{padded.added(), paddings_after(padded)};
  }
  const Steps steps = padded.ways[0].steps;
  if (lookup.name() != "upsample" || padded.ways.size() != 1 || steps.place.outer != 1) return std::nullopt;
  table = with_padding_of(table, {steps}, last_real_step(table, steps));  // which it repeats past a sequence's end
  return Masked{padded.added(), {{steps}}};
}

/// For an op that has no passage for one of the axes.
std::optional<Masked> masked_mixing(PaddedNode& padded) {
  const OpPtr& op = padded.node.op;
  if (const auto* lookup = op_cast<Gather>(op); lookup != nullptr && !lookup->adds())
    return masked_gather(padded, *lookup);
  const auto* softmax = op_cast<SoftmaxOp>(op);
  return softmax != nullptr ? std::optional(masked_softmax(padded)) : std::nullopt;
}

}  // namespace

std::optional<Masked> tried_on_parts(const PaddedNode& padded) {
  const Types outputs = padded.graph.output_types(padded.node);
  if (padded.node.op->axes(types_of(padded.inputs), outputs)) return std::nullopt;
  const Padding& padding = padded.paddings[padded.ways[0].input];
  std::vector<bool> cut(padded.paddings.size());
  for (std::size_t i = 0; i < cut.size(); ++i) cut[i] = !padded.paddings[i].empty();
  for (const Way& way : padded.ways) {
    if (padded.paddings[way.input] != padding) return std::nullopt;
    for (const AxisPlace& place : {way.steps.place, way.steps.samples}) {
      if (place.has_axis() && !seems_to_keep(padded.node.op, types_of(padded.inputs), cut, place.axis))
        return std::nullopt;
    }
  }
  return Masked{padded.added(), std::vector(outputs.size(), padding)};
}

Vars PaddedNode::added() const {
  return std::ranges::equal(inputs, node.inputs, {}, &Var::id) ? graph.outputs_of(node) : graph.add(node.op, inputs);
}

bool is_pool_of_all_steps(const PaddedNode& padded) {
  const auto* pool = op_cast<Pooling>(padded.node.op);
  if (pool == nullptr || pool->scatter_to || padded.ways.size() != 1) return false;
  const Steps& steps = padded.ways[0].steps;
  const Window window = pool->window(types_of(padded.inputs));
  const Index i = spatial_number(*pool, steps);
  return 0 <= i && i < padded.inputs[0].rank() - 2 && steps.samples.axis < 1 && window.input[i] == steps.count &&
         window.kernel[i] == steps.count && window.before[i] + window.after[i] == 0;
}

Masked pool_of_all_steps(PaddedNode padded) {
  const bool is_max = op_cast<Pooling>(padded.node.op)->is_max;
  const Steps& steps = padded.ways[0].steps;
  Var& x = padded.inputs[0];
  const Var count = sum(cast(real_elements(x, {steps}), DType::f64), {steps.place.axis}, {.keep_axes = true});
  x = with_padding_of(x, {steps}, is_max ? minus_infinity : 0);
  const Var y = padded.added()[0];
  return {{is_max ? where(count > 0, y, 0) : y * cast(steps.count / maximum(count, 1), y.dtype())}, {{}}};
}

Var last_real_step(const Var& x, const Steps& steps) {
  const Var lengths = lengths_along(x, steps);
  const Index count = x.size(steps.place.axis);
  const Var is_last = sequence_mask(lengths, count) & ~sequence_mask(maximum(lengths - 1, 0), count);
  return sum(where(spread(is_last, steps, x.shape()), x, 0), {steps.place.axis}, {.keep_axes = true});
}

std::optional<Masked> masked_op(PaddedNode padded, const std::function<bool(Id)>& is_read) {
  const OpPtr& op = padded.node.op;
  const auto all_ways = [&](const auto& holds) { return std::ranges::all_of(padded.ways, holds); };
  if (op_cast<Guard>(op) != nullptr) padded.inputs[1] = with_padding_of(padded.inputs[1], padded.paddings[1], 1);
  if (padded.ways.empty()) return Masked{padded.added(), paddings_after(padded)};
  if (const auto* attention = op_cast<FusedAttention>(op);
      attention != nullptr && all_ways([](const Way& way) {
        return way.input > 2 || (way.steps.place == AxisPlace{1} && way.steps.samples.axis < 1);
      }))
    return masked_attention(padded, attention->settings);
  if (!all_ways([](const Way& way) { return way.along && (way.keeps_samples() || sums_samples(way)); }))
    return masked_mixing(padded);
  if (op_cast<Reshaping>(op) != nullptr) return masked_reshape(padded);
  if (op_cast<Sum>(op) != nullptr || op_cast<Max>(op) != nullptr || is_moments(op)) return masked_reduction(padded);
  if (const auto* loop = op_cast<Scan>(op); loop != nullptr && all_ways([&](const Way& way) {
                                              return way.is(AxisRule::carries) &&
                                                     padded.graph.type(way.steps.lengths).dtype == DType::i64;
                                            }))
    return masked_scan(padded, *loop, padded.ways[0], is_read);
  // What has come to the end of the steps, as a loop's last state has, has passed the padding.
  const auto has_axis = [](const Way& way) { return std::ranges::all_of(way.along->outputs, &AxisPlace::has_axis); };
  if (!all_ways([&](const Way& way) { return !way.is(AxisRule::carries) || has_axis(way); })) return std::nullopt;
  return masked_by_neutral_value(padded);
}

}  // namespace cotan::detail_
