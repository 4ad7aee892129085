#include <set>

#include "sequences.hpp"

namespace {

/// Tokens, with lengths from 1 to `longest`.
std::vector<Tensor> sentences(Index count, Index longest) {
  std::vector<Tensor> all;
  all.reserve(count);
  for (Index i = 0; i < count; ++i) all.push_back(rand_integers({1 + Stream(7).below(longest, i)}, 4, i));
  return all;
}

Layer reader(RecurrentOutput output) { return Sequential{Embedding(4, 6), GRU(12, {.output = output}), Linear(4)}; }

}  // namespace

TEST_CASE("sequences are padded batch by batch") {
  const std::vector<Tensor> x{tensor({1, 2}, {1, 2}), tensor({3, 2}, {3, 4, 5, 6, 7, 8}), zeros({0, 2})};
  const std::vector<Tensor> labels{Tensor({1}, {5}), Tensor({3}, {6, 7, 8}), zeros({0}, DType::i64)};
  const Dataset data = Dataset::of_sequences({x, tensor({3}, {10, 20, 30})}, labels);
  const Dataset batch = data.select({2, 0});
  CHECK(data.size() == 3);
  REQUIRE(batch.inputs().size() == 3);
  CHECK(batch.inputs()[0] == tensor({2, 3, 2}, {0, 0, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0}));
  CHECK(batch.inputs()[1] == Tensor({2}, {0, 1}));
  CHECK(batch.inputs()[2] == tensor({2}, {30, 10}));
  CHECK(batch.target() == Tensor({2, 3}, {-1, -1, -1, 5, -1, -1}));
  CHECK(data.inputs()[0] == pad_sequences(x)[0]);
  CHECK(pad_sequences(x, 5)[0].shape() == Shape{3, 5, 2});

  CHECK_FAILS("number 0 is f32[1,2] and number 1 is f32[1,3]", pad_sequences(std::vector{x[0], zeros({1, 3})}));
  CHECK_FAILS("3 steps does not fit into 2", pad_sequences(x, 2));
  CHECK_FAILS("have 3 and 2", Dataset::of_sequences(x, zeros({2})));
  CHECK_FAILS("the target of sample 1 has 1 steps", Dataset::of_sequences(x, std::vector(3, labels[0])));
  CHECK_FAILS("no sample 3", data.select({3}));
}

TEST_CASE("a handful of shapes serves all lengths, with little padding") {
  const std::vector<Tensor> x = sentences(2001, 500);
  const Dataset data = Dataset::of_sequences(x, zeros({2001}));
  const Dataset most = data.split(0.1, 1).first;
  std::set<std::pair<Index, Index>> shapes;
  for (std::uint64_t seed = 0; seed < 3; ++seed) {
    std::set<Index> seen;
    double steps = 0;
    double padded = 0;
    for (const std::vector<Index>& samples : most.batches(32, {.seed = seed})) {
      seen.insert(samples.begin(), samples.end());
      const Dataset batch = most.select(samples);
      shapes.emplace(batch.inputs()[0].size(0), batch.inputs()[0].size(1));
      padded += static_cast<double>(batch.inputs()[0].size());
      for (const double length : batch.inputs()[1].to_vector()) steps += length;
    }
    CHECK(std::ssize(seen) == most.size());
    CHECK(padded < 1.4 * steps);
  }
  CHECK(shapes.size() <= 8);
  CHECK(most.batches(32, {.seed = 1})[0] != most.batches(32, {.seed = 2})[0]);
}

TEST_CASE("a model learns a sequence's last token from unequal lengths") {
  const std::vector<Tensor> x = sentences(400, 40);
  const Tensor last = generate({DType::i64, {400}}, [&](Index i) { return x[i].at(x[i].size() - 1); });
  const auto [train, test] = Dataset::of_sequences(x, last).split(0.2, 1);
  Trainer trainer(reader(RecurrentOutput::last), SoftmaxCrossEntropy(), Adam({.rate = 2e-2}));
  trainer.fit(train, {.epochs = 5, .progress = false});
  CHECK(trainer.evaluate(test).accuracy == 1);
}

TEST_CASE("ignored labels count in no loss, gradient or accuracy") {
  const auto loss = [](Reduction reduction) {
    return [=](const Var& logits, const Var& labels) {
      return softmax_cross_entropy(logits, labels, {.reduction = reduction, .ignore = 1});
    };
  };
  const Tensor logits = tensor({2, 2, 2}, {0, 0, not_a_number, inf, 5, 1, 2, 3});
  const Results mean = run(loss(Reduction::mean), {logits, Tensor({2, 2}, {0, 1, 1, 1})}, {}, ones({}));
  CHECK(near(mean.y, {std::log(2)}));
  CHECK(near(mean.gradients[0], {-0.5, 0.5, 0, 0, 0, 0, 0, 0}));
  CHECK(near(run(loss(Reduction::per_sample), {logits, Tensor({2, 2}, {0, 1, 1, 1})}).y, {std::log(2), 0}));
  CHECK(near(run(loss(Reduction::mean), {logits, Tensor({2, 2}, {1, 1, 1, 1})}).y, {0}));
  CHECK_FAILS("label -1 of sample 2", run(loss(Reduction::mean), {logits, Tensor({2, 2}, {0, 1, -1, 1})}));

  // Each step's label is its token. The means must be over all steps of the set, at any batch size.
  const std::vector<Tensor> x = sentences(50, 30);
  const Layer model = reader(RecurrentOutput::sequence);
  Trainer trainer(model, SoftmaxCrossEntropy({.ignore = padding_label}), Sgd());
  const Metrics found = trainer.evaluate(Dataset::of_sequences(x, x), 7);
  const Graph graph;
  Vars scores;
  Vars labels;
  for (const Tensor& tokens : x) {
    labels.push_back(graph.constant(tokens.reshaped({1, tokens.size()})));
    scores.push_back(model(labels.back(), graph.constant(Tensor({1}, {tokens.size()}))));
  }
  CHECK(found.loss ==
        doctest::Approx(evaluate(softmax_cross_entropy(concatenate(scores, 1), concatenate(labels, 1))).item()));
  CHECK(found.accuracy == doctest::Approx(evaluate(accuracy(concatenate(scores, 1), concatenate(labels, 1))).item()));
}

TEST_CASE("the sequence pools leave the padding out") {
  const Tensor x = tensor({3, 3, 1}, {-1, -5, not_a_number, 2, 4, 9, inf, inf, inf});
  const Tensor lengths({3}, {2, 3, 0});
  const Results mean = run_layer(SequenceAveragePool(), {x, lengths}, ones({3, 1}));
  CHECK(near(mean.y, {-3, 5, 0}));
  CHECK(near(mean.gradients[0], {0.5, 0.5, 0, 1.0 / 3, 1.0 / 3, 1.0 / 3, 0, 0, 0}));
  const Results largest = run_layer(SequenceMaxPool(), {x, lengths}, ones({3, 1}));
  CHECK(near(largest.y, {-1, 9, 0}));
  CHECK(near(largest.gradients[0], {1, 0, 0, 0, 0, 1, 0, 0, 0}));

  const Tensor whole = tensor({1, 2, 2}, {1, -2, 3, -6});
  CHECK(near(Predictor(SequenceAveragePool())(whole), {2, -4}));
  CHECK(near(Predictor(SequenceMaxPool())(whole), {3, -2}));
  CHECK_FAILS("cannot run in a stream", Predictor(SequenceMaxPool(), {.stream = true})(whole));
  CHECK_FAILS("[samples, steps, features]", Predictor(SequenceMaxPool())(ones({2, 2})));
}

TEST_CASE("a Sequential with lengths keeps the padding from layers that know nothing of it") {
  const Tensor lengths({2}, {1, 2});
  const Sequential of_tokens{Embedding(4, 3), SequenceAveragePool()};
  CHECK(Predictor(of_tokens).call({Tensor({2, 2}, {1, -1, 2, 3}), lengths}) ==
        Predictor(of_tokens).call(pad_sequences({Tensor({1}, {1}), Tensor({2}, {2, 3})})));

  const Sequential of_floats{Linear(3), GRU(2, {.output = RecurrentOutput::last})};
  const Results clean = run_layer(of_floats, {tensor({2, 2, 1}, {1, 0, 2, 3}), lengths});
  CHECK(near(run_layer(of_floats, {tensor({2, 2, 1}, {1, not_a_number, 2, 3}), lengths}), clean, 0));
}
