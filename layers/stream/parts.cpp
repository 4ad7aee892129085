// Each kind of op, built for a part of the steps.
#include <cotan/engine/detail/stream_slots.hpp>
#include <cotan/layers/stream/block.hpp>
#include <cotan/ops/indexing.hpp>
#include <cotan/ops/logic.hpp>
#include <cotan/ops/matmul.hpp>
#include <cotan/ops/nodes/attention.hpp>
#include <cotan/ops/nodes/convolution.hpp>
#include <cotan/ops/nodes/cumsum.hpp>
#include <cotan/ops/nodes/guard.hpp>
#include <cotan/ops/nodes/indexing.hpp>
#include <cotan/ops/nodes/movement.hpp>
#include <cotan/ops/nodes/pooling.hpp>
#include <cotan/ops/nodes/random.hpp>
#include <cotan/ops/reduce.hpp>
#include <cotan/ops/scan/node.hpp>

namespace cotan::detail_ {
namespace {

/// A 1-D convolution is a product with a copy of each window, while those copies of one sample fit in the cache.
constexpr Index most_gathered = 1 << 16;

/// The positions that a part reads through a window, of a value with so many steps in a block.
Part under_window(Part part, const AxisRule::Window& window) {
  const Index first = floor_divide(part.first * window.stride + window.first, window.scale);
  const Index last = floor_divide((part.first + part.count - 1) * window.stride + window.last, window.scale);
  return {first, last + 1 - first, part.steps * window.stride / window.scale};
}

/// The options of a convolution or a pool, spelled out and channels-last, with other padding along one spatial axis.
template <class Options>
Options with_padding(Options options, Window window, int axis, Index before, Index after) {
  const auto sizes = [](const Dims& dims) { return Sizes(std::span(dims.begin(), dims.end())); };
  window.before[axis] = before;
  window.after[axis] = after;
  options.stride = sizes(window.stride);
  options.dilation = sizes(window.dilation);
  options.padding = sizes(joined(window.before, window.after));
  options.layout = Layout::channels_last;
  return options;
}

Var to_channels_last(const Var& x, Layout layout) {
  return layout == Layout::channels_last || !x.has_value() ? x : reorder(x, {channels_last_order(x.rank())});
}

Var from_channels_last(const Var& y, Layout layout) {
  if (layout == Layout::channels_last) return y;
  return reorder(y, {inverse_order(channels_last_order(y.rank())), /*deferred=*/true});
}

int spatial_axis(AxisPlace place, Layout layout) { return place.axis - (layout == Layout::channels_last ? 1 : 2); }

/// The same attention for other counts of queries and keys. Under MPI, its dropout has a place among all the draws.
FusedAttention resized_attention(FusedAttention op, const Types& trial, const Vars& inputs) {
  const auto weights = [&](const Types& types) {
    return Shape{types[0].shape[0], op.settings.heads, types[0].shape[1], types[1].shape[1]};
  };
  op.settings.placement = resized(op.settings.placement, weights(trial), weights(types_of(inputs)));
  return op;
}

}  // namespace

Vars Block::on_part(const Node& node, const Passage& passage, Part part) {
  if (passage.kind == AxisRule::keeps) return kept_apart(node, passage, part);
  if (is_scan(node.op) || op_cast<CumulativeSum>(node.op) != nullptr) return carried(node, passage, part).outputs;
  if (op_cast<Slice>(node.op) != nullptr) return {sliced(node, passage, part)};
  if (op_cast<InsertSlices>(node.op) != nullptr) return {inserted(node, passage, part)};
  const auto* convolution = op_cast<Convolution>(node.op);
  const auto* pool = op_cast<Pooling>(node.op);
  if (convolution != nullptr && convolution->unknown == Unknown::x) return {scattered(node, passage, part)};
  if (convolution != nullptr || (pool != nullptr && node.inputs.size() == 1 && !pool->scatter_to))
    return {windowed(node, passage, part)};
  refuse_stream(node,
                "its axes do not say what it does before the first step. Write it with scan, or give it a lowering");
}

Vars Block::kept_apart(const Node& node, const Passage& passage, Part part) {
  Vars inputs;
  for (std::size_t i = 0; i < node.inputs.size(); ++i) {
    const AxisPlace place = passage.inputs[i];
    inputs.push_back(place.has_axis() ? read(node.inputs[i], place, under_window(part, passage.windows[i]))
                                      : fixed(node.inputs[i]));
  }
  if (const auto* op = op_cast<FusedAttention>(node.op))
    return {apply(resized_attention(*op, graph_.input_types(node), inputs), inputs)};
  Types types = graph_.output_types(node);
  for (std::size_t i = 0; i < types.size(); ++i) types[i] = with_steps(types[i], passage.outputs[i], part.count);
  return add_resized(graph_, node.op, inputs, types);
}

Var Block::sliced(const Node& node, const Passage& passage, Part part) {
  const AxisPlace place = passage.inputs[0];
  Slice op = *op_cast<Slice>(node.op);
  op.region.start[place.axis] = 0;
  op.shape[place.axis] = part.count;
  const Var x = read(node.inputs[0], place, under_window(part, passage.windows[0]));
  return op.shape == x.shape() && std::ranges::min(op.region.step) > 0 ? x : apply(op, x);
}

// One piece has the steps. What lies before it is part of the prelude, and what lies after it never comes.
Var Block::inserted(const Node& node, const Passage& passage, Part part) {
  const InsertSlices& whole = *op_cast<InsertSlices>(node.op);
  const int axis = passage.outputs[0].axis;
  const auto streams = [&](Id input) { return flows_.contains(input); };
  const auto lead = std::ranges::find_if(node.inputs, streams) - node.inputs.begin();
  const Flow& flow = flows_.at(node.inputs[lead]);
  const Index start = -passage.windows[lead].last;
  if (whole.regions[lead].step[axis] != 1 || (whole.adds() && node.inputs.size() > 1))
    refuse_stream(node, "it spreads or adds up steps");

  InsertSlices op = whole;
  op.regions = {whole.regions[lead]};
  op.regions[0].start[axis] = 0;
  const auto padded_across = [&](const Var& x) {
    op.shape[axis] = x.size(axis);
    return op.shape == x.shape() ? x : apply(op, x);
  };
  const auto before = [&] {
    Vars pieces;
    for (const Id input : node.inputs.first(lead)) pieces.push_back(fixed(input));
    op.shape[axis] = start;
    return pieces.empty() ? broadcast_to(graph_.constant(whole.fill, flow.block.dtype()), op.shape)
                          : concatenate(pieces, axis);
  };
  if (part.steps == 0) {
    if (flow.ahead <= 0) return slice(before(), axis, {0, part.count});
    return slice(concatenate({before(), padded_across(flow.prelude)}, axis), axis, {0, part.count});
  }
  const Part own{part.first - start, part.count, part.steps};
  Var y = padded_across(read(node.inputs[lead], flow.place, own));
  if (own.first >= 0 || start == 0) return y;
  return where(along_axis(positions(own) >= 0, axis, y.rank()), y,
               gather(before(), axis, clip(positions(part), 0, start - 1)));
}

// Of a wide dilation, only the steps under the taps are read. So a block costs no more than its own windows.
Var Block::windowed(const Node& node, const Passage& passage, Part part) {
  const auto* convolution = op_cast<Convolution>(node.op);
  const auto* pool = op_cast<Pooling>(node.op);
  const Layout layout = pool != nullptr ? pool->options.layout : convolution->options.layout;
  const Types types = graph_.input_types(node);
  Window window = pool != nullptr ? pool->window(types) : convolution->sizes(types).window;
  const int axis = spatial_axis(passage.inputs[0], layout);
  const auto [entry, is_new] = channels_last_.try_emplace(node.inputs[0], flows_.at(node.inputs[0]));
  Flow& flow = entry->second;
  if (is_new) {
    flow.block = to_channels_last(flow.block, layout);
    flow.prelude = to_channels_last(flow.prelude, layout);
    flow.place.axis = axis + 1;
    flow.channels_first = layout == Layout::channels_first;
  }

  const Part under = under_window(part, passage.windows[0]);
  const Index taps = window.kernel[axis];
  const Index stride = window.stride[axis];
  const Index dilation = window.dilation[axis];
  const Index span = (part.count - 1) * stride + 1;
  const double padding = pool != nullptr && pool->is_max ? -std::numeric_limits<double>::infinity() : 0;
  const Var weights = pool != nullptr ? Var() : to_channels_last(fixed(node.inputs[1]), layout);
  const bool is_product = pool == nullptr && convolution->options.groups == 1 && window.kernel.size() == 1 &&
                          graph_.phase() == Phase::inference && looks_back(flow, under) &&
                          part.count * weights.size() / weights.size(0) <= most_gathered;
  if (is_product) {
    const Var rows = read(flow, under, {part.count, stride, taps, dilation}, padding);
    const Var y = linear(reshape(rows, {rows.size(0), part.count, -1}), reshape(weights, {weights.size(0), -1}));
    return from_channels_last(y, layout);
  }

  const bool has_gaps = looks_back(flow, under) && dilation > span;
  const Var x = read(flow, under, has_gaps ? Recall{taps, dilation, span} : Recall{1, 1, under.count}, padding);
  if (has_gaps) window.dilation[axis] = span;
  if (pool == nullptr)
    return from_channels_last(apply(Convolution{with_padding(convolution->options, window, axis, 0, 0)}, x, weights),
                              layout);
  Var y = apply(Pooling{pool->is_max, pool->kernel, with_padding(pool->options, window, axis, 0, 0)}, x);
  if (pool->pool() == Pool::average && under.first < 0) {
    const Var missing = (maximum(window.before[axis] - positions(part) * stride, 0) + dilation - 1) / dilation;
    const Var present = cast(maximum(taps - missing, 1), DType::f64);
    y *= along_axis(cast(static_cast<double>(taps) / present, y.dtype()), axis + 1, y.rank());
  }
  return from_channels_last(y, layout);
}

// A transposed convolution of the steps that reach the part, whose padding cuts off all the rest.
Var Block::scattered(const Node& node, const Passage& passage, Part part) {
  const Convolution& whole = *op_cast<Convolution>(node.op);
  const Layout layout = whole.options.layout;
  const Window window = whole.sizes(graph_.input_types(node)).window;
  const int axis = spatial_axis(passage.inputs[1], layout);
  AxisRule::Window reaching = passage.windows[1];
  reaching.first = std::min(reaching.first, reaching.last);  // a stride that is wider than the kernel leaves gaps
  const Part under = under_window(part, reaching);
  const Var x = read(flows_.at(node.inputs[1]), under, {1, 1, under.count}, 0);

  const Index before = part.first + window.before[axis] - under.first * window.stride[axis];
  const Index span = (under.count - 1) * window.stride[axis] + window.reach(axis) + 1;
  Convolution op = whole;
  op.options = with_padding(whole.options, window, axis, before, std::max<Index>(span - before - part.count, 0));
  op.options.layout = layout;
  op.shape[passage.outputs[0].axis] = part.count;
  return apply(op, fixed(node.inputs[0]), x);
}

// The result has the last state, and all the node's outputs.
Scanned Block::carried(const Node& node, const Passage& passage, Part part) {
  const auto* sums = op_cast<CumulativeSum>(node.op);
  const Type& type = graph_.type(node.first_output);
  const DType wide = is_floating(type.dtype) ? DType::f64 : type.dtype;
  Vars first;
  if (part.first > 0) {
    first = carried(node, passage, {0, part.first, 0}).carried;
  } else if (sums != nullptr) {
    first = {graph_.constant(zeros(with_steps(type, passage.outputs[0], 1).shape, wide))};
  } else {
    for (const Id input : node.inputs.first(op_cast<Scan>(node.op)->carried())) first.push_back(fixed(input));
  }
  Parameters kept;
  for (std::size_t i = 0; part.steps > 0 && i < first.size(); ++i)
    std::tie(kept.emplace_back(), first[i]) =
        state(first[i], sums != nullptr ? StreamSlots::Note::other : StreamSlots::Note::carried);

  Scanned result;
  if (sums != nullptr) {
    Var x = cast(read(node.inputs[0], passage.inputs[0], part), wide);
    if (const Var counts = has_begun(part); counts.has_value())
      x = where(along_axis(counts, passage.inputs[0].axis, x.rank()), x, 0);
    const Var all = first[0] + cumsum(x, sums->axis);
    result = {{last_real(all, passage.inputs[0].axis, part, first[0])}, {cast(all, type.dtype)}};
    counts_padding_ = true;
  } else {
    result = scanned(node, passage, part, first);
  }
  for (std::size_t i = 0; i < kept.size(); ++i) update(kept[i], result.carried[i]);
  return result;
}

Scanned Block::scanned(const Node& node, const Passage& passage, Part part, const Vars& state) {
  const Scan& loop = *op_cast<Scan>(node.op);
  Vars stacks;
  Vars captured;
  for (Id i = loop.carried(); i < loop.arguments; ++i) {
    const bool is_sliced = passage.inputs[i].has_axis();
    (is_sliced ? stacks : captured).push_back(is_sliced ? read(node.inputs[i], {0}, part) : fixed(node.inputs[i]));
  }
  const bool is_masked = std::ranges::count(stacks, DType::boolean, &Var::dtype) > 0;
  counts_padding_ = counts_padding_ || !is_masked;
  const Var counts = has_begun(part);
  if (counts.has_value()) stacks.push_back(counts);
  std::vector<Id> stacked;
  for (Id value = 0; value < loop.body.value_count(); ++value) {
    if (used_.contains(node.first_output + loop.stack_of(value))) stacked.push_back(value);
  }

  const bool may_end_early = count_.has_value() && part.steps > 0;
  const auto step = [&](const Vars& before, const Vars& slices) {
    Vars values = before;
    values.insert(values.end(), slices.begin(), slices.begin() + loop.sliced);
    values.insert(values.end(), captured.begin(), captured.end());
    values = loop.replay(values);
    Scanned after;
    for (const Id next : loop.next)
      after.carried.push_back(counts.has_value() ? where(slices.back(), values[next], before[after.carried.size()])
                                                 : values[next]);
    for (const Id value : stacked) after.outputs.push_back(values[value]);
    if (may_end_early) std::ranges::copy(after.carried, std::back_inserter(after.outputs));
    return after;
  };
  const Scanned run = scan(step, state, stacks, {.length = part.count, .recompute = loop.recompute});
  Scanned result{run.carried};
  for (std::size_t i = 0; may_end_early && i < state.size(); ++i)
    result.carried[i] = reshape(last_real(run.outputs[stacked.size() + i], 0, part, state[i]), state[i].shape());
  result.outputs = result.carried;
  result.outputs.resize(node.output_count);
  for (std::size_t i = 0; i < stacked.size(); ++i) result.outputs[loop.stack_of(stacked[i])] = run.outputs[i];
  return result;
}

Var Block::causal_attention(const Node& node, Part part) {
  FusedAttention op = *op_cast<FusedAttention>(node.op);
  Var first = now(part.steps);
  note_on(clock_now_).steps = part.steps / units_;
  Index room = op.settings.window;
  if (room == AxisRule::Window::endless) {
    room = slots_of(graph_.options().stream.value()).longest;
    first = within(first + real(part.steps), room, "attention",
                   [room](Index, Index) {
                     return message("the stream is past its ", room,
                                    " steps: reset it, or raise longest_stream, or give the attention a window");
                   }) -
            real(part.steps);
  }
  Vars inputs;
  for (const Id input : node.inputs.first(3)) inputs.push_back(read(input, {1}, part));
  for (const int i : {1, 2}) inputs.push_back(history(inputs[i], room - 1));
  inputs.push_back(first);
  if (graph_.phase() == Phase::inference && op.settings.dropout == 0)
    return apply(CachedAttention{op.settings.heads, op.settings.scale}, inputs);

  inputs = CachedAttention::uncached(inputs);
  if (op.settings.dropout > 0) inputs.push_back(fixed(node.inputs.back()));
  op.settings.causal = false;
  op.settings.masked = true;
  return apply(resized_attention(op, graph_.input_types(node), inputs), inputs);
}

}  // namespace cotan::detail_
