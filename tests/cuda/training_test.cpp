// Each layer, each function that the table of op cases lacks, and each optimizer trains on the GPU as it does on the
// CPU. Three steps cover a first run, a capture and a replay.
#include "support.hpp"

namespace {

using NamedLayers = std::vector<std::pair<std::string, Layer>>;

/// The input is trained too, so that layers without parameters have a gradient to show.
Results after_three_steps(const Layer& given, const Shape& shape, DType dtype, const Optimizer& optimizer,
                          const Device& device) {
  const Layer layer = given.clone();
  const Parameter x(randn(shape, 1, dtype));
  const Graph graph(Phase::train);
  const Var y = layer(graph.parameter(x));
  Parameters trained = layer.parameters();
  trained.push_back(x);
  Program step = optimizer.minimize(mean(y * graph.constant(randn(y.shape(), 2, dtype))), trained, {.device = device});
  for (int i = 0; i < 3; ++i) step.fprop();
  return {x.value(), values_of(layer)};
}

void check_training(const Shape& shape, const NamedLayers& layers, const Optimizer& optimizer = Sgd({.rate = 0.5})) {
  for (const auto& named : layers) {
    for (const auto& [dtype, tolerance] : {std::pair(DType::f64, 1e-11), std::pair(DType::f32, 1e-5)}) {
      INFO(named.first);
      const Results found = after_three_steps(named.second, shape, dtype, optimizer, {.cuda = true});
      CHECK(found.y != randn(shape, 1, dtype));
      CHECK(near(found, after_three_steps(named.second, shape, dtype, optimizer, {}), tolerance));
    }
  }
}

/// For three samples of five steps.
Var three_lengths(const Var& x) { return x.graph().constant(tensor({3}, {5, 2, 4}, DType::i64)); }

Layer with_lengths(const Layer& layer) {
  return LambdaLayer({{"inner", layer}},
                     [](const NamedParts& my, const Var& x) { return my["inner"](x, three_lengths(x)); });
}

}  // namespace

TEST_CASE("layers for images train on the GPU") {
  check_training(
      {2, 4, 4, 6},
      {{"convolution", Conv2d(6, {.stride = 2, .padding = 1, .groups = 2})},
       {"transposed convolution", ConvTranspose2d(3, {.stride = 2}, 1)},
       {"3-d convolution",
        Sequential{Reshape({2, 2, 4, 6}), Conv3d(2, {.padding = 1}), ConvTranspose3d(2), AveragePool3d(2)}},
       {"causal convolution", Sequential{Reshape({4, 24}), Conv1d(3, {.dilation = 2, .causal = true}), MaxPool1d(2)}},
       {"pooling", Sequential{MaxPool2d(2), AveragePool2d(2), GlobalMaxPool()}},
       {"global average", GlobalAveragePool()},
       {"upsampling", Sequential{Upsample(2), Upsample(2, {.interpolation = Interpolation::linear})}},
       {"norms", Sequential{GroupNorm(2), Tanh(), InstanceNorm(), Sigmoid(), SpatialBatchNorm()}},
       {"dropout", Sequential{SpatialDropout(0.3), Dropout(0.3)}},
       {"activations",
        Sequential{PReLU({.axis = 1}), LeakyReLU(), ELU(), GELU(), SiLU(), Residual(Softplus()), ReLU()}},
       {"softmax", Sequential{Flatten(), Linear(5), Residual(Softmax()), LogSoftmax()}}});
}

TEST_CASE("layers for sequences train on the GPU") {
  const LambdaLayer cell({{"mix", Linear(4)}},
                         [](const NamedParts& my, const Var& x, const Var& h) { return tanh(my["mix"](x + h)); });
  const LambdaLayer decoder({{"layer", TransformerDecoderLayer(2, 6, {.causal = true})}},
                            [](const NamedParts& my, const Var& x) { return my["layer"](x, sin(x)); });
  const Layer encoder = TransformerEncoderLayer(2, 6, {.norm_first = true, .activation = GELU(), .norm = RMSNorm()});
  check_training(
      {3, 5, 4},
      {{"RNN", RNN(3, {.output = RecurrentOutput::last, .relu = true})},
       {"GRU", with_lengths(GRU(3, {.layers = 2, .bidirectional = true, .dropout = 0.2}))},
       {"LSTM", with_lengths(LSTM(3, {.projection = 2, .recompute = true}))},
       {"a cell", Recurrent(cell, {4})},
       {"attention", MultiheadAttention(2, {.causal = true, .window = 3, .rotary = RotaryOptions{}, .dropout = 0.2})},
       {"positions", Sequential{LearnedPositions(8), SinusoidalPositions(), LayerNorm()}},
       {"encoder", with_lengths(TransformerStack(encoder, 2))},
       {"decoder", decoder}});
}

TEST_CASE("loops, transforms and selections train on the GPU") {
  const auto backwards = [](const Var& x) {
    const auto body = [](const Vars& sum, const Vars& step) {
      return Scanned{{sin(sum[0] + step[0])}, {sum[0] * step[0]}};
    };
    return scan(body, {select(x, 1, 0)}, {x}, {.axis = 1, .reverse = true}).outputs[0];
  };
  const auto mix = [](const Var& x) { return sin(x) * cumsum(x, -1); };
  const auto scatter = [](const Var& x) {
    const auto [values, indices] = top_k(x, 2);
    return scatter_add(x, 2, indices / 2, values * take_along_axis(x, 2, 3 - indices));
  };
  const auto losses = [](const Var& x) {
    const Var labels = x.graph().constant(rand_integers({3, 5}, 4, 1));
    return sigmoid_cross_entropy(x, cast(one_hot(labels, 4), x.dtype())) +
           softmax_cross_entropy(x, labels, {.smoothing = 0.1, .ignore = 2});
  };
  check_training({3, 5, 4},
                 {{"scan", backwards},
                  {"vmap",
                   [=](const Var& x) {
                     return vmap([=](const Var& one) { return matmul(transpose(one, {1, 0}), mix(one)); }, {x})[0];
                   }},
                  {"jvp", [=](const Var& x) { return jvp(mix(x), x, cos(x)); }},
                  {"jacobian", [=](const Var& x) { return jacobian(mix(x), x, {.mode = JacobianMode::forward}); }},
                  {"batch jacobian", [=](const Var& x) { return batch_jacobian(mix, x); }},
                  {"hessian", [=](const Var& x) { return hessian(sum(mix(x)), x); }},
                  {"top k and scatter", scatter},
                  {"segments", [](const Var& x) { return segment_sum(x, three_lengths(x) / 2, 4); }},
                  {"a table",
                   [](const Var& x) {
                     return embedding(reshape(x, {15, 4}), three_lengths(x) / 2);
                   }},
                  {"padding", [](const Var& x) { return zero_padding(x, three_lengths(x)); }},
                  {"losses", losses}});
}

TEST_CASE("each optimizer trains on the GPU") {
  const CustomOptimizer rule({.rate = 0.1, .state = {"velocity"}}, [](ParameterStep& p) {
    p.weights -= p.rate * (p.state("velocity") += tanh(p.gradient)) / cast(p.count(), p.weights.dtype());
  });
  for (const Optimizer& optimizer : std::vector<Optimizer>{RmsProp(), Adam(), AdamW(), rule})
    check_training({3, 4}, {{"two layers", Sequential{Linear(5), Tanh(), Linear(2)}}}, optimizer);
}
