// The models that are timed as exported C. Their weights come from the default seed, so each program gets the same.
#pragma once

#include <cotan/cotan.hpp>

struct ExportedModel {
  cotan::Layer layer;
  cotan::Shape input;
  bool stream = false;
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
  if (name == "mlp") return {Sequential{dense(256), dense(128), Linear(10)}, {1, 784}};
  if (name == "cnn") return {Sequential{block(32), block(64), Flatten(), dense(128), Linear(10)}, {1, 1, 28, 28}};
  require(name == "million", "there is no model '", name, "'");
  return {Sequential{dense(1000), Linear(10)}, {1, 1000}};
}
