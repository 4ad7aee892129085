// For test_sequences.py. Each file that is named holds a PyTorch module's weights, its inputs, and in its metadata the
// options of the same layer here. This adds FILE.out: the outputs, all gradients, and the weights after three steps.
#include <cotan/cotan.hpp>
#include <iostream>
#include <nlohmann/json.hpp>

using namespace cotan;

namespace {

using Json = nlohmann::json;

/// PyTorch has attention as a function, and the keys and values there are weights, so that they train.
struct AttentionFunction {
  AttentionOptions options;
  Parameter key{}, value{};

  void members(Members& list) {
    list("key", key);
    list("value", value);
  }
  Var forward(const Vars& inputs) const {
    AttentionOptions masked = options;
    if (inputs.size() > 1) masked.mask = inputs[1];
    return attention(inputs[0], inputs[0].graph().parameter(key), inputs[0].graph().parameter(value), masked);
  }
};

template <class T>
std::optional<T> if_given(const Json& options, const char* name) {
  return options.contains(name) && !options[name].is_null() ? std::optional(options[name].get<T>()) : std::nullopt;
}

std::optional<RotaryOptions> rotary_of(const Json& o) {
  if (!o.contains("base")) return std::nullopt;
  return RotaryOptions{.base = o["base"], .interleaved = o["interleaved"]};
}

Layer recurrent_layer(const std::string& kind, const Json& o) {
  const RecurrentOptions options{.layers = o["layers"],
                                 .bidirectional = o["bidirectional"],
                                 .output = o["last"] ? RecurrentOutput::last : RecurrentOutput::all,
                                 .bias = o["bias"],
                                 .relu = o.value("relu", false),
                                 .projection = if_given<Index>(o, "projection"),
                                 .recompute = o["recompute"]};
  if (kind == "RNN") return RNN(o["width"], options);
  return kind == "GRU" ? Layer(GRU(o["width"], options)) : LSTM(o["width"], options);
}

Layer transformer_layer(const std::string& kind, const Json& o) {
  const TransformerOptions options{.causal = o["causal"],
                                   .dropout = 0,
                                   .norm_first = o["norm_first"],
                                   .bias = o["bias"],
                                   .activation = o["gelu"] ? Layer(GELU()) : ReLU(),
                                   .norm = LayerNorm({.shift = o["bias"]})};
  const Layer layer =
      kind == "encoder" ? Layer(TransformerEncoderLayer(2, 7, options)) : TransformerDecoderLayer(2, 7, options);
  return o["stack"] ? TransformerStack(layer, 2, LayerNorm()) : layer;
}

Layer make_layer(const Json& o) {
  const std::string kind = o["kind"];
  if (kind == "RNN" || kind == "GRU" || kind == "LSTM") return recurrent_layer(kind, o);
  if (kind == "encoder" || kind == "decoder") return transformer_layer(kind, o);
  if (kind == "attention") return AttentionFunction{{.causal = o["causal"], .scale = if_given<double>(o, "scale")}};
  if (kind == "multihead") {
    return MultiheadAttention(o["heads"], {.causal = o["causal"],
                                           .window = if_given<Index>(o, "window"),
                                           .rotary = rotary_of(o),
                                           .bias = o["bias"],
                                           .separate_weights = o["separate"]});
  }
  if (kind == "learned") return LearnedPositions(9);
  if (kind == "sinusoidal") return Sequential{Linear(o["width"]), SinusoidalPositions(o["base"])};
  if (kind == "rms") return RMSNorm({.last_axes = o["axes"], .epsilon = if_given<double>(o, "epsilon")});
  if (kind == "conv")
    return Conv1d(4, {.stride = o["stride"].get<Index>(), .dilation = o["dilation"].get<Index>(), .causal = true});
  require(kind == "loss", "there is no ", kind);
  struct WithLoss {
    CrossEntropyOptions options;
    Layer head = Linear(5);

    void members(Members& list) { list("head", head); }
    Var forward(const Var& x, const Var& labels) const { return softmax_cross_entropy(head(x), labels, options); }
  };
  const std::map<std::string, Reduction> reductions{
      {"mean", Reduction::mean}, {"sum", Reduction::sum}, {"none", Reduction::none}};
  return WithLoss{{reductions.at(o["reduction"]), o["weights"], o["smoothing"], o["ignore"].get<Index>()}};
}

void run(const std::string& path) {
  const TensorFile given = read_safetensors(path);
  const Layer layer = make_layer(Json::parse(given.metadata.at("options")));
  load_weights(layer, given, {.prefix = "weights."});
  const Graph graph;
  Vars inputs;
  while (given.tensors.contains(message("input.", inputs.size())))
    inputs.push_back(graph.constant(given[message("input.", inputs.size())]));

  std::map<std::string, Var> wanted;
  Var loss = graph.constant(0, inputs[0].dtype());
  for (const Var& y : layer.call(inputs)) {
    loss += sum(y * graph.constant(given[message("seed.", wanted.size())]));
    wanted.emplace(message("output.", wanted.size()), y);
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    if (is_floating(inputs[i].dtype())) wanted[message("gradient.", i)] = gradient(loss, inputs[i]);
  }
  for (const Parameter& weight : layer.parameters()) wanted["gradient." + weight.name()] = gradients(loss, weight)[0];
  TensorFile found;
  for (const auto& [name, var] : wanted) found.tensors[name] = evaluate(var);

  Program step = Adam({.rate = 1e-2, .epsilon = 1e-3}).minimize(loss, layer.parameters());
  for (int i = 0; i < 3; ++i) step.fprop();
  const TensorFile trained = weights_of(layer);
  for (const auto& [name, value] : trained.tensors) found.tensors["trained." + name] = value;
  write_safetensors(path + ".out", found);
}

}  // namespace

int main(int argc, char** argv) {
  for (const char* path : std::span(argv + 1, argc - 1)) {
    try {
      run(path);
    } catch (const std::exception& error) {
      std::cerr << path << ": " << error.what() << '\n';
      return 1;
    }
  }
}
