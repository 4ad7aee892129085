// A recurrent cell of one's own: a gated recurrent unit, as the built-in GRU has. A cell is any layer that takes one
// step's input and its state, and gives the new state. `Recurrent` makes it a layer on sequences, which can be stacked,
// run both ways, take lengths and stream.
//
// It learns to repeat an endless stream of symbols after a delay. The stream comes in chunks, so the first answers of a
// chunk need the state that the last one left behind.
#include <cotan/cotan.hpp>
#include <iostream>

#include "command_line.hpp"

using namespace cotan;

namespace {

constexpr Index width = 64;

struct GruCell {
  Layer from_input = Linear(3 * width);
  Layer from_state = Linear(3 * width, {.initializer = init::orthogonal()});

  void members(Members& list) {
    list("from_input", from_input);
    list("from_state", from_state);
  }

  /// x is [samples, inputs], and h [samples, width]. The product with x does not depend on the state, so cotan moves it
  /// out of the loop and does it for all steps at once.
  Var forward(const Var& x, const Var& h) const {
    const Vars in = split_evenly(from_input(x), 1, 3);
    const Vars own = split_evenly(from_state(h), 1, 3);
    const Var reset = sigmoid(in[0] + own[0]);
    const Var keep = sigmoid(in[1] + own[1]);
    return keep * h + (1 - keep) * tanh(in[2] + reset * own[2]);
  }
};

constexpr Index symbols = 8;
constexpr Index streams = 32;
constexpr Index length = 16;
constexpr Index delay = 4;

/// The symbols of chunk number `number`, from `back` places earlier in each stream.
Tensor symbols_of(Index number, Index back) {
  return generate({DType::i64, {streams, length}},
                  [&](Index i) { return Stream(i / length).below(symbols, number * length + i % length - back); });
}

Dataset chunk(Index number) { return {symbols_of(number, 0), symbols_of(number, delay)}; }

void train(Index steps) {
  const Sequential net{Embedding(symbols, 16), Recurrent(GruCell{}, {width}), Linear(symbols)};
  // With `stream`, each chunk starts from the state at the end of the one before.
  Trainer trainer(net, SoftmaxCrossEntropy(), Adam({.rate = 5e-3}, {.clip_norm = 1}), {.stream = true});
  for (Index step = 0; step < steps; ++step) {
    const double loss = trainer.step(chunk(step));
    if (step % 100 == 0) std::cerr << "step " << step << ", loss " << loss << '\n';
  }

  Predictor predictor(net, {.stream = true});
  const auto accuracy_on = [&](Index number) {
    const Graph graph;
    const Var scores = graph.constant(predictor(symbols_of(number, 0)));
    return evaluate(accuracy(scores, graph.constant(symbols_of(number, delay)))).item();
  };
  accuracy_on(steps);
  std::cout << "accuracy with the state carried over " << accuracy_on(steps + 1) << '\n';
  predictor.reset_stream();
  std::cout << "accuracy with the state cleared " << accuracy_on(steps + 2) << '\n';
}

}  // namespace

int main(int argc, char** argv) {
  Index steps = 600;
  return run(argc, argv, "Trains a GRU to repeat a stream after a delay.", {{"--steps", &steps, "Chunks to train on"}},
             [&] { train(steps); });
}
