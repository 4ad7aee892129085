// Networks that a user writes from plain ops. Their sizes are in peers/sizes.json, which the peers read too.
#include <fstream>
#include <map>
#include <nlohmann/json.hpp>

#include "workloads.hpp"

using namespace cotan;

namespace {

using SizeList = std::map<std::string, Index>;

/// A graph with its data, and all that it trains.
struct Job {
  SizeList sizes;
  Graph graph{Phase::train};
  Feed feed{};
  std::vector<Layer> layers{};
  Parameters loose{};

  Index operator[](const char* name) const { return sizes.at(name); }
  Var input(const Tensor& value) {
    feed.emplace_back(graph.input(message("x", feed.size()), value.shape(), value.dtype()), value);
    return feed.back().first;
  }
  Var numbers(const Shape& shape) { return input(randn(shape, feed.size())); }
  Var labels(const Shape& shape, Index classes) { return input(rand_integers(shape, classes, feed.size())); }
  Layer own(const Layer& layer) { return layers.emplace_back(layer); }
  Layer tanh_net(Index depth, Index outputs) {
    std::vector<Layer> parts;
    parts.reserve(depth + 1);
    for (Index i = 0; i < depth; ++i) parts.push_back(Sequential{Linear((*this)["width"]), Tanh()});
    parts.push_back(Linear(outputs));
    return own(Sequential(parts));
  }
};

/// PPO's clipped loss for a Gaussian policy, plus the critic's squared error.
Var policy(Job& s) {
  const Var x = s.numbers({s["batch"], s["inputs"]});
  const Var log_std = s.graph.parameter(s.loose.emplace_back(zeros({s["outputs"]})));
  const Var z = (s.numbers({s["batch"], s["outputs"]}) - s.tanh_net(2, s["outputs"])(x)) * exp(-log_std);
  const Var ratio = exp(sum(-0.5 * z * z - log_std, {1}) - s.numbers({s["batch"]}));
  const Var advantage = s.numbers({s["batch"]});
  const Var gain = minimum(ratio * advantage, clip(ratio, 0.8, 1.2) * advantage);
  return squared_error(s.tanh_net(2, 1)(x), s.numbers({s["batch"], 1})) - mean(gain);
}

/// The squared residual of Burgers' equation.
Var pinn(Job& s) {
  const Var points = s.numbers({s["batch"], 2});
  const Var u = select(s.tanh_net(s["depth"], 1)(points), 1, 0);
  const Var slope = gradient(u, points);
  const Var ux = select(slope, 1, 1);
  return mean(square(select(slope, 1, 0) + u * ux - 0.01 * select(gradient(ux, points), 1, 1)));
}

Var gru(Job& s) {
  const Var driven = s.own(Linear(3 * s["width"]))(s.numbers({s["batch"], s["length"], s["inputs"]}));
  const Layer from_state = s.own(Linear(3 * s["width"]));
  Var h = s.graph.constant(zeros({s["batch"], s["width"]}));
  Vars states;
  for (Index time = 0; time < s["length"]; ++time) {
    const Vars a = split_evenly(select(driven, 1, time), 1, 3);
    const Vars b = split_evenly(from_state(h), 1, 3);
    const Var keep = sigmoid(a[1] + b[1]);
    states.push_back(h = keep * h + (1 - keep) * tanh(a[2] + sigmoid(a[0] + b[0]) * b[2]));
  }
  return squared_error(s.own(Linear(1))(stack(states, 1)), s.numbers({s["batch"], s["length"], 1}));
}

Var lstm(Job& s) {
  const Var driven = s.own(Linear(4 * s["width"]))(s.numbers({s["batch"], s["length"], s["inputs"]}));
  const Layer from_state = s.own(Linear(4 * s["width"]));
  Var h = s.graph.constant(zeros({s["batch"], s["width"]}));
  Var c = h;
  Vars states;
  for (Index time = 0; time < s["length"]; ++time) {
    const Vars gates = split_evenly(select(driven, 1, time) + from_state(h), 1, 4);
    c = sigmoid(gates[1]) * c + sigmoid(gates[0]) * tanh(gates[2]);
    states.push_back(h = sigmoid(gates[3]) * tanh(c));
  }
  return softmax_cross_entropy(s.own(Linear(s["outputs"]))(stack(states, 1)),
                               s.labels({s["batch"], s["length"]}, s["outputs"]));
}

Var transformer(Job& s) {
  const Index length = s["length"];
  const Index width = s["width"];
  const Index depth = width / s["heads"];
  const Var mask = s.graph.constant(
      generate({DType::f32, {length, length}}, [&](Index i) { return i % length > i / length ? -1e9 : 0.0; }));
  Var x = s.own(Embedding(s["outputs"], width))(s.labels({s["batch"], length}, s["outputs"]));
  for (Index i = 0; i < s["depth"]; ++i) {
    Vars qkv = split_evenly(s.own(Sequential{LayerNorm(), Linear(3 * width)})(x), 2, 3);
    for (Var& part : qkv) part = transpose(reshape(part, {s["batch"], length, s["heads"], depth}), {0, 2, 1, 3});
    const Var weights = softmax(matmul(qkv[0], transpose(qkv[1])) * (1 / std::sqrt(depth)) + mask, -1);
    x = x + s.own(Linear(width))(reshape(transpose(matmul(weights, qkv[2]), {0, 2, 1, 3}), x.shape()));
    x = x + s.own(Sequential{LayerNorm(), Linear(4 * width), GELU(), Linear(width)})(x);
  }
  return softmax_cross_entropy(s.own(Sequential{LayerNorm(), Linear(s["outputs"])})(x),
                               s.labels({s["batch"], length}, s["outputs"]));
}

// The last three again, from the layers.

Var gru_layer(Job& s) {
  const Var y = s.own(Sequential{GRU(s["width"]), Linear(1)})(s.numbers({s["batch"], s["length"], s["inputs"]}));
  return squared_error(y, s.numbers(y.shape()));
}

Var lstm_layer(Job& s) {
  const Var x = s.numbers({s["batch"], s["length"], s["inputs"]});
  return softmax_cross_entropy(s.own(Sequential{LSTM(s["width"]), Linear(s["outputs"])})(x),
                               s.labels({s["batch"], s["length"]}, s["outputs"]));
}

Var transformer_layer(Job& s) {
  const TransformerEncoderLayer block(s["heads"], 4 * s["width"],
                                      {.causal = true, .dropout = 0, .norm_first = true, .activation = GELU()});
  const Sequential net{Embedding(s["outputs"], s["width"]), TransformerStack(block, s["depth"], LayerNorm()),
                       Linear(s["outputs"])};
  const Shape shape{s["batch"], s["length"]};
  const Var scores = s.own(net)(s.labels(shape, s["outputs"]));
  return softmax_cross_entropy(scores, s.labels(shape, s["outputs"]));
}

/// Gated causal convolutions whose dilation doubles.
Var wavenet(Job& s) {
  const Shape shape{s["batch"], 1, s["length"]};
  Var h = s.own(Conv1d(s["width"], {.kernel = 1}))(s.numbers(shape));
  for (Index i = 0; i < s["depth"]; ++i) {
    const Layer gate = s.own(Conv1d(2 * s["width"], {.padding = {Index{2} << i, 0}, .dilation = Index{1} << i}));
    const Vars halves = split_evenly(gate(h), 1, 2);
    h = h + s.own(Conv1d(s["width"], {.kernel = 1}))(tanh(halves[0]) * sigmoid(halves[1]));
  }
  return squared_error(s.own(Conv1d(1, {.kernel = 1}))(h), s.numbers(shape));
}

/// Inverted residual blocks: widen four times, depthwise 3x3, narrow.
Var mobile(Job& s) {
  const auto conv = [](Index outputs, Index kernel = 1, Index groups = 1) {
    return Sequential{Conv2d(outputs, {.kernel = kernel, .padding = kernel / 2, .groups = groups, .bias = false}),
                      SpatialBatchNorm()};
  };
  const Index w = s["width"];
  Var h = s.own(conv(w, 3))(s.numbers({s["batch"], 3, s["length"], s["length"]}));
  for (Index i = 0; i < s["depth"]; ++i)
    h = h + s.own(Sequential{conv(4 * w), SiLU(), conv(4 * w, 3, 4 * w), SiLU(), conv(w)})(h);
  return softmax_cross_entropy(s.own(Sequential{GlobalAveragePool(), Linear(s["outputs"])})(h),
                               s.labels({s["batch"]}, s["outputs"]));
}

/// A bag of words.
Var bag(Job& s) {
  const Var rows = s.own(Embedding(s["inputs"], s["width"]))(s.labels({s["batch"], s["length"]}, s["inputs"]));
  return softmax_cross_entropy(s.own(Linear(s["outputs"]))(mean(rows, {1})), s.labels({s["batch"]}, s["outputs"]));
}

/// The data copied in, fprop, bprop, and Adam or else plain SGD.
Workload composed(const std::string& name, Var (*loss_of)(Job&), bool adam = true) {
  const auto prepare = [=](const Setting& setting, Layout) -> Step {
    std::ifstream file(setting.sizes);
    require(file.good(), "cannot open ", setting.sizes);
    Job job{nlohmann::json::parse(file).at(name.substr(0, name.find("_layer"))).get<SizeList>()};
    const Var loss = loss_of(job);
    Parameters weights = job.loose;
    for (const Layer& layer : job.layers) std::ranges::copy(layer.parameters(), std::back_inserter(weights));
    const Optimizer optimizer = adam ? Optimizer(Adam()) : Sgd({.rate = 1e-3});
    const auto program = std::make_shared<Program>(optimizer.minimize(
        loss, weights, {.unreached = Unreached::zeros, .device = setting.device, .debug = setting.debug}));
    const auto step = [program, feed = job.feed] {
      for (const auto& [input, value] : feed) program->set(input, value);
      program->fprop();
      program->wait();
    };
    return {step, [program]() -> const Program& { return *program; }, job.feed, loss};
  };
  return {.name = name, .prepare = prepare, .extra = true};
}

}  // namespace

std::vector<Workload> composed_workloads() {
  return {composed("policy", policy),
          composed("pinn", pinn),
          composed("gru", gru),
          composed("lstm", lstm),
          composed("transformer", transformer),
          composed("gru_layer", gru_layer),
          composed("lstm_layer", lstm_layer),
          composed("transformer_layer", transformer_layer),
          composed("wavenet", wavenet),
          composed("mobile", mobile),
          composed("embedding", bag, /*adam=*/false)};
}
