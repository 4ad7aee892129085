// The models that are timed as exported C. Their weights come from the default seed, so each program gets the same.
#pragma once

#include <cotan/cotan.hpp>

struct ExportedModel {
  cotan::Layer layer;
  cotan::Shape input;
  bool stream = false;
};

/// Neural Amp Modeler's standard WaveNet, on [samples, 1, steps]: two stacks of ten dilated convolutions.
struct AmpWaveNet {
  struct Stack {
    cotan::Layer entry, head;
    std::vector<cotan::Layer> dilated{}, from_input{}, residual{};
  };

  AmpWaveNet() {
    using cotan::Conv1d, cotan::Index;
    for (const auto& [channels, outputs] : {std::pair(16, 8), std::pair(8, 1)}) {
      Stack& stack = stacks.emplace_back(
          Stack{Conv1d(channels, {.kernel = 1, .bias = false}), Conv1d(outputs, {.kernel = 1, .bias = outputs == 1})});
      for (Index dilation = 1; dilation <= 512; dilation *= 2) {
        stack.dilated.push_back(Conv1d(channels, {.dilation = dilation, .causal = true}));
        stack.from_input.push_back(Conv1d(channels, {.kernel = 1, .bias = false}));
        stack.residual.push_back(Conv1d(channels, {.kernel = 1}));
      }
    }
  }

  void members(cotan::Members& list) {
    int number = 0;
    for (Stack& stack : stacks) {
      for (cotan::Layer* layer : {&stack.entry, &stack.head}) list(std::to_string(number++), *layer);
      for (auto* layers : {&stack.dilated, &stack.from_input, &stack.residual}) {
        for (cotan::Layer& layer : *layers) list(std::to_string(number++), layer);
      }
    }
  }

  cotan::Var forward(const cotan::Var& input) const {
    cotan::Var x = input;
    cotan::Var skips;
    for (const Stack& stack : stacks) {
      x = stack.entry(x);
      for (std::size_t i = 0; i < stack.dilated.size(); ++i) {
        const cotan::Var z = tanh(stack.dilated[i](x) + stack.from_input[i](input));
        skips = skips.has_value() ? skips + z : z;
        x = x + stack.residual[i](z);
      }
      skips = stack.head(skips);
    }
    return 0.02 * skips;
  }

  std::vector<Stack> stacks;
};

inline ExportedModel exported_model(const std::string& name) {
  using namespace cotan;
  const auto dense = [](Index width) { return Sequential{Linear(width, {.bias = false}), BatchNorm(), ReLU()}; };
  const auto block = [](Index channels) {
    return Sequential{Conv2d(channels, {.padding = 1, .bias = false}), SpatialBatchNorm(), ReLU(), MaxPool2d(2)};
  };
  if (name == "tiny") return {Sequential{Linear(32), ReLU(), Linear(32), ReLU(), Linear(10)}, {1, 16}};
  if (name == "gru") return {Sequential{GRU(16), Linear(1)}, {1, 1, 1}, true};
  if (name == "lstm") return {Sequential{LSTM(16), Linear(1)}, {1, 1, 1}, true};
  if (name.starts_with("lstm24")) return {Sequential{LSTM(24), Linear(1)}, {1, 1, 1}, true};
  if (name == "wavenet") return {AmpWaveNet(), {1, 1, 1}, true};
  if (name == "mlp") return {Sequential{dense(256), dense(128), Linear(10)}, {1, 784}};
  if (name == "cnn") return {Sequential{block(32), block(64), Flatten(), dense(128), Linear(10)}, {1, 1, 28, 28}};
  require(name == "million", "there is no model '", name, "'");
  return {Sequential{dense(1000), Linear(10)}, {1, 1000}};
}
