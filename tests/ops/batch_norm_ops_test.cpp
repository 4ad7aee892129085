#include "support.hpp"

namespace {

/// Trains for a step, so that the weights and the statistics are not trivial.
void train(const Layer& net, const Tensor& x) {
  const Var loss = mean(square(net(Graph().constant(x)) - 1));
  Sgd({.rate = 0.1}).minimize(loss, net.parameters()).fprop();
}

/// Compiles for inference, and compares with the unfolded program before and after more training.
void check_folding(const Layer& net, const Shape& shape, Index passes_left) {
  const Tensor data = randn(shape, 1);
  train(net, data);
  const Var x = Graph(Phase::inference).input("x", shape);
  const Var y = net(x);
  Program folded = compile(y);
  CHECK(count_ops(compile(y, {.rewrites = {.skip = {"fuse"}}}), "affine pass") == passes_left);
  folded.set(x, data);
  Tensor before;
  for (int round = 0; round < 2; ++round) {
    folded.fprop();
    CHECK(near(folded.value(y), evaluate_all(y, {{x, data}}, lowered())[0], 1e-5));
    CHECK(std::exchange(before, folded.value(y)) != folded.value(y));
    train(net, data);
  }
}

struct Reuse {
  Layer first, norm;
  bool output;  // or else the weights
  void members(Members& list) {
    list("first", first);
    list("norm", norm);
  }
  Var forward(const Var& x) const {
    const Var h = first(x);
    return norm(h) + (output ? h : first(x * 2));
  }
};

}  // namespace

TEST_CASE("inference batch norm folds into the layer before it, and never serves stale weights") {
  for (const bool bias : {false, true}) {
    check_folding(Sequential{Linear(5, {.bias = bias}), BatchNorm(), ReLU()}, {6, 3}, 0);
    check_folding(Sequential{Conv2d(4, {.bias = bias}), BatchNorm(), ReLU()}, {2, 3, 5, 5}, 0);
    check_folding(Sequential{Conv1d(6, {.groups = 2, .bias = bias}), BatchNorm(presets::deeppy({.spatial = false}))},
                  {3, 4, 5}, 1);
    check_folding(Sequential{Conv2d(6, {.groups = 2, .bias = bias}), BatchNorm()}, {2, 4, 5, 5}, 0);
    check_folding(Sequential{Conv2d(4, {.bias = bias, .layout = Layout::channels_last}), BatchNorm(presets::keras())},
                  {2, 5, 5, 3}, 0);
    check_folding(Reuse{Conv2d(4, {.bias = bias}), BatchNorm(), /*output=*/true}, {2, 3, 5, 5}, 1);
    check_folding(Reuse{Conv2d(4, {.bias = bias}), BatchNorm(), /*output=*/false}, {2, 3, 5, 5}, 0);
  }
}

TEST_CASE("the fused gradient op is what autodiff gives, in both layouts") {
  for (const Index channel_axis : {1, -1}) {
    const Graph graph;
    const Var x = graph.constant(randn({3, 4, 2, 4}, 1, DType::f64));
    const Var dy = graph.constant(randn({3, 4, 2, 4}, 2, DType::f64));
    const NormOptions options{graph.constant(randn({4}, 3, DType::f64)), graph.constant(randn({4}, 4, DType::f64)),
                              NormAxes::all_but(channel_axis)};
    const Normalized forward = batch_norm(x, options);
    const NormGradients fused = batch_norm_gradient(dy, x, forward.mean, forward.inverse_std, options);
    const auto found = evaluate_all({fused.x, fused.scale, fused.shift});
    const auto expected = evaluate_all(
        gradients(forward.y, {x, options.scale, options.shift}, {.output_gradients = {dy}}), {}, lowered());
    for (std::size_t i = 0; i < 3; ++i) CHECK(near(found[i], expected[i], 1e-12));
  }
}

TEST_CASE("lower_batch_norm leaves primitives, with the same types and lines") {
  for (const DType dtype : {DType::f32, DType::f16}) {
    const Graph graph;
    const Var x = graph.constant(randn({4, 3, 2}, 1, dtype));
    const Var state = graph.constant(ones({3}));
    const NormOptions options{.epsilon = graph.constant(1e-3, DType::f64)};
    const Normalized out = batch_norm(x, options, {.mean = state});
    const auto training_line = Line::current().line() - 1;
    const Var inferred = batch_norm_inference(x, options, {state, state});
    const Vars roots{out.y, out.mean, out.inverse_std, out.running.mean, inferred};
    const Vars lowered_roots = rewrite(roots, {.rules = {lower_batch_norm}});
    CHECK(out.y.dtype() == dtype);
    CHECK(types_of(lowered_roots) == types_of(roots));
    CHECK(lowered_roots[0].node().origin.line.line() == training_line);
    CHECK(lowered_roots[4].node().origin.line.line() == training_line + 2);
    for (const std::string& op : compile(lowered_roots).ops())
      CHECK_MESSAGE((!op.starts_with("batch_norm") && !op.ends_with("pass")), op);
    for (std::size_t i = 0; i < roots.size(); ++i)
      CHECK(near(evaluate(lowered_roots[i]), evaluate(roots[i]), dtype == DType::f32 ? 1e-6 : 1e-3));
  }
}

TEST_CASE("renorm without state counts it as zero") {
  const Graph graph;
  const Var x = graph.constant(randn({5, 2}, 1));
  const Var zero = graph.constant(zeros({2}));
  CHECK(near(evaluate(batch_renorm(x, 3, 5).y), evaluate(batch_renorm(x, 3, 5, {}, {zero, zero}).y), 0));
}

TEST_CASE("operands that do not fit are refused by name") {
  const Graph graph;
  const Var x = graph.input("x", {4, 3});
  CHECK_FAILS("the scale has the shape [4]", batch_norm(x, {graph.input("g", {4})}));
  CHECK_FAILS("the shift is f64", batch_norm(x, {.shift = graph.input("b", {3}, DType::f64)}));
  CHECK_FAILS("epsilon must be in", batch_norm(x, {.epsilon = -1}));
  CHECK_FAILS("batch weight must be in", batch_norm(x, {}, {.batch_weight = 2}));
  CHECK_FAILS("rmax must be in", batch_renorm(x, 0.5, 0));
  CHECK_FAILS("shards may differ only", batch_norm({x, graph.input("y", {4, 2})}));
  CHECK_FAILS("the mask must be bool", batch_norm(x, {.mask = x}));
  CHECK_FAILS("needs a running mean", batch_norm_inference(x, {}, {}));
}
