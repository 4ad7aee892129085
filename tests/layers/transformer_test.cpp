// tests/interop compares these layers with PyTorch's.
#include "sequences.hpp"

TEST_CASE("transformer layers have PyTorch's parameters") {
  const Graph graph;
  const TransformerDecoderLayer layer(2, 7, {.bias = false, .norm = RMSNorm()});
  CHECK(layer(graph.input("x", {3, 5, 4}), graph.input("memory", {3, 9, 4})).shape() == Shape{3, 5, 4});
  CHECK(names_of(layer.parameters()) ==
        "linear2.weight[4,7] self_attn.in_proj_weight[12,4] self_attn.out_proj.weight[4,4] "
        "multihead_attn.in_proj_weight[12,4] multihead_attn.out_proj.weight[4,4] linear1.weight[7,4] "
        "norm1.weight[4] norm2.weight[4] norm3.weight[4] ");
}

TEST_CASE("padding changes nothing in a transformer") {
  for (const bool norm_first : {false, true}) {
    const TransformerEncoderLayer layer(2, 7, {.rotary = RotaryOptions(), .dropout = 0, .norm_first = norm_first});
    check_padding(layer, 8);
    check_padding(TransformerStack(layer, 2, LayerNorm()), 8);
  }

  const TransformerDecoderLayer decoder(2, 7, {.causal = true, .dropout = 0});
  const Tensor lengths = tensor({2}, {2, 0}, DType::i64);
  const auto with = [&](double padding) {
    return run_layer(decoder, {randn({2, 3, 4}, 1), padded_with(randn({2, 5, 4}, 2), lengths, padding), lengths});
  };
  CHECK(near(with(not_a_number), with(1), 0));
}

TEST_CASE("a causal layer's output does not depend on later steps") {
  const Tensor x = randn({1, 6, 4}, 1);
  const Tensor changed = padded_with(x, tensor({1}, {4}, DType::i64), 3);
  for (const Layer& layer : {Layer(TransformerEncoderLayer(2, 5, {.causal = true})),
                             Layer(Conv1d(4, {.dilation = 2, .layout = Layout::channels_last, .causal = true}))}) {
    Predictor predictor(layer);
    CHECK(near(part_of(predictor(changed), 1, {0, 4}), part_of(predictor(x), 1, {0, 4}), 0));
    CHECK_FALSE(near(part_of(predictor(changed), 1, {4, 5}), part_of(predictor(x), 1, {4, 5}), 1e-3));
  }
}

TEST_CASE("transformer layers pass the gradient check") {
  const Tensor x = randn({2, 3, 4}, 1);
  const TransformerOptions options{.causal = true, .rotary = RotaryOptions(), .activation = GELU(), .norm = RMSNorm()};
  CHECK(check_gradients(Sequential{LearnedPositions(5), SinusoidalPositions(), TransformerEncoderLayer(2, 5, options)},
                        {x}));
  CHECK(check_gradients(MultiheadAttention(2, {.separate_weights = true}), {x, randn({2, 5, 3}, 2), randn({3, 5}, 3)}));
}

TEST_CASE("RMS norm does not overflow or vanish") {
  for (const double size : {1e-30, 1.0, 1e30})
    CHECK(near(run_layer(RMSNorm({.epsilon = 0}), {tensor({1, 2}, {size, -7 * size})}).y, {0.2, -1.4}));
  const Var x = Graph().input("x", {1, 2});
  CHECK_FAILS("rms_norm(f32[1,2]): epsilon must be in [0, ", rms_norm(x, 1, {.epsilon = -1}));
  CHECK_FAILS("epsilon must be a floating-point scalar", rms_norm(x, 1, {.epsilon = x}));
}

TEST_CASE("mistakes with attention layers are errors that give the values") {
  const Graph graph;
  const Var x = graph.input("x", {2, 5, 6});
  CHECK_FAILS("a width of 6 does not fall into 4 heads", MultiheadAttention(4)(x));
  CHECK_FAILS("the keys or values 7, which needs", MultiheadAttention(2)(x, graph.input("memory", {2, 3, 7})));
  CHECK_FAILS("differ in samples", MultiheadAttention(2)(x, graph.input("memory", {1, 3, 6})));
  CHECK_FAILS("the mask is bool[2,5], which does not broadcast to the weights [2,2,5,5]",
              MultiheadAttention(2)(x, graph.input("mask", {2, 5}, DType::boolean)));
  CHECK_FAILS("has two axes or four", MultiheadAttention(2)(x, graph.input("mask", {2, 5, 5}, DType::boolean)));
  CHECK_FAILS("needs a memory", TransformerDecoderLayer(2, 4)(x));
  CHECK_FAILS("room for 4 steps, but the input is f32[2,5,6]", LearnedPositions(4)(x));
  CHECK_FAILS("only a Conv1d", Conv2d(4, {.causal = true}));
}

TEST_CASE("the layers of a stack drop different elements, even if their original has drawn") {
  const Tensor x = ones({1, 8, 8});
  const Dropout used(0.5);
  run_layer(used, {x});
  const TransformerStack stack(used, 2);
  CHECK(run_layer(stack.layer("layers.0"), {x}).y != run_layer(stack.layer("layers.1"), {x}).y);
}
