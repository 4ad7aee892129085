#include "random_graphs.hpp"

namespace {

using V = const Var&;

/// What a move works with: `a` has the whole shape, and `b` broadcasts to it.
struct Operation {
  Dice& dice;
  Var a, b;
  Var weights;  // of the whole shape, and an input
  Index axis = dice.roll(4);
  bool fixed_weights = dice.roll(2) == 0;

  Var whole_b() const { return broadcast_to(b, a.shape()); }
  Var tame() const { return 2 * tanh(a); }
  Var positive() const { return 0.5 + sigmoid(b); }
  Var constant(const Tensor& value) const { return a.graph().constant(value); }
  Var indices(const Shape& shape, Index bound) const { return constant(rand_integers(shape, bound, dice.roll(99))); }

  /// A constant, as a trained weight is, or else one that has a gradient.
  Var weight(const Shape& shape) const {
    const Index count = element_count(shape);
    const double scale = std::sqrt(static_cast<double>(shape[0]) / static_cast<double>(count));
    if (fixed_weights) return constant(randn(shape, dice.roll(99)).to(a.dtype())) * scale;
    return gather(reshape(weights, {-1}), 0, indices(shape, weights.size())) * scale;
  }
  Var per_channel() const { return weight({a.size(1)}); }
  Var filters(Index kernel, Index groups = 1) const { return weight({a.size(1), a.size(1) / groups, kernel, kernel}); }

  /// Has `function(images, layout)` work in either layout.
  Var in_any_layout(const std::function<Var(V, Layout)>& function) const {
    if (dice.roll(3) > 0) return function(a, Layout::channels_first);
    return transpose(function(transpose(a, {0, 2, 3, 1}), Layout::channels_last), {0, 3, 1, 2});
  }

  /// Cuts or pads a result to the whole shape.
  Var fitted(V x) const {
    Dims more = a.shape();
    for (int i = 0; i < 4; ++i) more[i] -= x.size(i);
    return pad(x, Dims::filled(4, 0), more);
  }

  Var restored(V reduced) const { return reshape(reduced, reduced_shape(a.shape(), {axis})); }

  Var norm_of(V x) const {
    const NormOptions options{.scale = per_channel(), .shift = per_channel(), .epsilon = 0.1};
    if (x.graph().phase() == Phase::train) return batch_norm(x, options).y;
    const Var mean = constant(randn({a.size(1)}, 1).to(a.dtype()));
    return batch_norm_inference(x, options, {.mean = mean, .variance = 1 + square(mean)});
  }
};

using O = const Operation&;

struct Move {
  const char* name;
  Var (*make)(O);
};

constexpr ReduceOptions keep{.keep_axes = true};

// clang-format off
const std::vector<Move> smooth_moves{
    {"add", [](O o) { return o.a + o.b; }},
    {"subtract", [](O o) { return -o.b - o.a; }},
    {"multiply", [](O o) { return o.tame() * o.whole_b(); }},
    {"divide", [](O o) { return o.a / (1 + square(o.b)); }},
    {"equal nodes", [](O o) { return sin(o.a) * sin(o.a) + cos(o.b); }},
    {"exp and log", [](O o) { return log(1 + exp(o.tame())) + expm1(-o.positive()); }},
    {"roots and powers", [](O o) { return sqrt(o.positive()) + pow(o.positive(), o.tame()) - pow(o.tame(), 3) / 8; }},
    {"erf and gelu", [](O o) { return erf(o.b) + gelu(o.a, o.dice.roll(2) == 0 ? Gelu::exact : Gelu::tanh); }},
    {"softplus and silu", [](O o) { return softplus(o.b) - silu(o.a); }},
    {"softmax", [](O o) { return softmax(o.a, o.axis) + log_softmax(o.whole_b(), o.axis) / 4; }},
    {"sums", [](O o) { return mean(o.a, {o.axis}, keep) + tanh(sum(o.a, {o.axis}, keep) / 8) + o.b; }},
    {"sum_to", [](O o) { return sum_to(o.a, o.b.shape()) * o.b.size() / o.a.size() + full_like(o.b, 1); }},
    {"logsumexp", [](O o) { return o.b + logsumexp(o.a, {o.axis}, keep) / 2; }},
    {"variance", [](O o) { return o.b + variance(o.tame(), {o.axis}, {.keep_axes = true}); }},
    {"transpose", [](O o) { return reshape(transpose(o.a, {o.axis, (o.axis + 1) % 4, (o.axis + 3) % 4, (o.axis + 2) % 4}), o.a.shape()); }},
    {"flatten", [](O o) { return reshape(transpose(flatten(o.a)), o.a.shape()); }},
    {"cast", [](O o) { return cast(cast(o.a, DType::f64) * 1.5, o.a.dtype()); }},
    {"stop_gradient", [](O o) { return o.a + stop_gradient(o.b); }},
    {"slices", [](O o) { return o.fitted(slice(o.a, o.axis, {.step = o.dice.pick<Index>({-1, 2})})) + o.restored(select(o.a, o.axis, 0)); }},
    {"split and concatenate", [](O o) { const Vars parts = split(o.a, 3, {1, o.a.size(3) - 1}); return concatenate({parts[1], parts[0]}, 3); }},
    {"stack", [](O o) { return select(split_evenly(stack({o.a, o.whole_b()}, o.axis), o.axis, 2)[0], o.axis, 0) + o.b; }},
    {"gather", [](O o) { return gather(o.a, o.axis, o.indices({o.a.size(o.axis)}, o.a.size(o.axis))); }},
    {"embedding", [](O o) { return reshape(embedding(flatten(o.a), o.indices({o.a.size(0)}, o.a.size(0))), o.a.shape()); }},
    {"stacked products", [](O o) { return matmul(o.tame(), transpose(o.whole_b())) / o.a.size(3); }},
    {"linear", [](O o) {
       const Var rows = reshape(o.a, {-1, o.a.size(2) * o.a.size(3)});
       return reshape(linear(rows, o.weight({rows.size(1), rows.size(1)}), o.weight({rows.size(1)})), o.a.shape()); }},
    {"convolution", [](O o) {
       const auto kernel = o.dice.pick<Index>({1, 3});
       const auto groups = o.dice.pick<Index>({1, 1, o.a.size(1)});
       return o.fitted(o.in_any_layout([&](V x, Layout layout) {
         const Index stride = 1 + o.dice.roll(2);
         return convolution(x, o.filters(kernel, groups), {}, {stride, kernel - 1, 2, groups, layout}); })); }},
    {"transposed convolution", [](O o) {
       return o.fitted(o.in_any_layout([&](V x, Layout layout) {
         return transposed_convolution(x, o.filters(2), {}, {.stride = 1 + o.dice.roll(2), .layout = layout}); })); }},
    {"convolution and norm", [](O o) { return o.norm_of(convolution(o.a, o.filters(3), {}, {.padding = 1})); }},
    {"average pool", [](O o) { return o.in_any_layout([](V x, Layout layout) { return average_pool(x, 3, {.stride = 1, .padding = 1, .layout = layout}); }); }},
    {"global average pool", [](O o) { return o.b + reshape(global_average_pool(o.a), reduced_shape(o.a.shape(), {2, 3})); }},
    {"upsample", [](O o) {
       const auto how = o.dice.pick<Interpolation>({Interpolation::nearest, Interpolation::linear});
       return o.fitted(o.in_any_layout([&](V x, Layout layout) { return upsample(x, 2, {how, layout}); })); }},
    {"batch norm", [](O o) { return batch_norm(o.a, {.axes = NormAxes::all_but(o.axis), .epsilon = 0.1}).y + o.norm_of(o.whole_b()); }},
    {"batch renorm", [](O o) { return batch_renorm(o.a, 2, 1, {.axes = NormAxes::only({o.axis}), .epsilon = 0.1}).y; }},
    {"blended batch norm", [](O o) { const Var mean = o.per_channel(); return blended_batch_norm(o.a, 0.3, {.epsilon = 0.1}, {.mean = mean, .variance = 1 + square(mean)}).y; }},
    {"batch norm's gradient", [](O o) { return batch_norm_gradient(o.whole_b(), o.tame(), o.per_channel(), sigmoid(o.per_channel())).x; }},
    {"layer norm", [](O o) { return layer_norm(o.a, 2, {.epsilon = 0.1}); }},
    {"group and instance norm", [](O o) { return group_norm(o.a, 1, {o.per_channel(), o.per_channel(), 0.1}) + instance_norm(o.whole_b(), {.epsilon = 0.1}); }},
    {"dropout", [](O o) { return dropout(o.a, 0.3, Random(o.axis), o.dice.roll(2) == 0 ? Axes{} : Axes{o.axis}); }},
    {"draws", [](O o) { return o.a * Random(1).uniform(o.a.graph(), o.b.shape(), o.a.dtype()) + Random(2).normal(o.a.graph(), o.a.shape(), o.a.dtype()); }},
    {"cross-entropy", [](O o) {
       const Var labels = o.indices(o.a.shape().slice(0, 3), o.a.size(3));
       const Var each = softmax_cross_entropy(o.a, labels, {.reduction = Reduction::none, .smoothing = 0.1 * static_cast<double>(o.dice.roll(2))});
       return reshape(each, reduced_shape(o.a.shape(), {3})) / 4 + cast(one_hot(labels, o.a.size(3)), o.a.dtype()); }},
    {"smooth losses", [](O o) {
       return sigmoid_cross_entropy(o.a, sigmoid(o.whole_b()), {Reduction::none}) - squared_error(o.tame(), tanh(o.whole_b())) +
              gaussian_kl(o.tame(), tanh(o.whole_b())) / o.a.size(3); }},
};

const std::vector<Move> kinked_moves{
    {"relu", [](O o) { return relu(o.a + 0.1) + abs(o.b - 0.1) / 2; }},
    {"leaky relu and elu", [](O o) { return leaky_relu(o.a + 0.1, o.positive()) + elu(o.b + 0.1); }},
    {"maximum and clip", [](O o) { return maximum(o.a, o.b + 0.1) + minimum(o.a, 0.3) - clip(o.b, -0.7, 0.7); }},
    {"where", [](O o) {
       const Var mask = ((o.weights > 0.2) & ~(o.weights >= 1)) | (o.weights <= -1) | equal(o.weights, 9) | not_equal(is_finite(o.a), o.weights < 9);
       return where(mask, o.a, o.b); }},
    {"max and min", [](O o) { return max(o.a + o.weights, {o.axis}, keep) + min(o.whole_b() - o.weights, {o.axis}, keep); }},
    {"argmax", [](O o) { return o.a * cast(argmax(o.weights, {o.axis}, keep) < argmin(o.weights, {o.axis}, keep), o.a.dtype()); }},
    {"global max pool", [](O o) { return o.b + reshape(global_max_pool(o.a + o.weights), reduced_shape(o.a.shape(), {2, 3})); }},
    {"max pool", [](O o) {
       const Var x = convolution(o.a + o.weights, o.filters(3), o.per_channel(), {.padding = 1});
       return max_pool(o.dice.roll(2) == 0 ? relu(x) : x, 3, {.stride = 1, .padding = 1}); }},
    {"residual block", [](O o) { return relu(o.norm_of(o.a) + o.whole_b() + 0.1); }},
    {"kinked losses", [](O o) { return absolute_error(o.a, o.weights + 0.1, {Reduction::none}) + huber_loss(o.a, o.whole_b()); }},
};
// clang-format on

std::vector<Move> moves(bool kinks) {
  std::vector<Move> all = smooth_moves;
  if (kinks) all.insert(all.end(), kinked_moves.begin(), kinked_moves.end());
  return all;
}

}  // namespace

std::vector<std::string> move_names() {
  std::vector<std::string> names;
  for (const Move& move : moves(true)) names.emplace_back(move.name);
  return names;
}

Function random_graph(std::uint64_t seed, std::set<std::string>* made, bool kinks) {
  return [=, choices = moves(kinks)](const Vars& inputs) {
    Dice dice(seed);
    Vars values = inputs;
    for (Index left = 3 + dice.roll(8); left > 0; --left) {
      const Var recent = broadcast_to(values.back(), inputs[0].shape());  // so that every move reaches the output
      const Var any = dice.pick(values);
      const Move move = values.size() == inputs.size() ? choices[seed / 2 % choices.size()] : dice.pick(choices);
      if (made != nullptr) made->insert(move.name);
      values.push_back(move.make({dice, recent, any, inputs[0]}));
    }
    return Vars{values.back() + dice.pick(values) + inputs[0] * inputs[1] * inputs[2]};
  };
}

std::vector<Tensor> random_inputs(std::uint64_t seed, const GraphSize& size, DType dtype) {
  const Shape whole{size.batch, size.channels, size.side, size.side};
  return {randn(whole, 3 * seed).to(dtype), randn({size.channels, 1, size.side}, 3 * seed + 1).to(dtype),
          randn(whole, 3 * seed + 2).to(dtype)};
}
