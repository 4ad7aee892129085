// Small inputs on which other libraries have failed.
#include "support.hpp"

namespace {

const std::vector<double> z{-1.341635, -0.447212, 0.447212, 1.341635};  // 1, 2, 3, 4, normalized

Tensor column(const std::vector<double>& values, DType dtype = DType::f32) {
  return tensor({std::ssize(values), 1}, values, dtype);
}

Outcome has_state(const Layer& layer, double mean, double variance) {
  const Outcome outcome = near(layer.parameter("running_mean").value(), {mean});
  return outcome ? near(layer.parameter("running_var").value(), {variance}) : outcome;
}

double relative_distance(const Tensor& found, const Tensor& expected) {
  double difference = 0;
  double size = 0;
  const std::vector<double> a = found.to_vector();
  const std::vector<double> b = expected.to_vector();
  for (std::size_t i = 0; i < a.size(); ++i) {
    difference += (a[i] - b[i]) * (a[i] - b[i]);
    size += b[i] * b[i];
  }
  return std::sqrt(difference / size);
}

}  // namespace

TEST_CASE("data far from zero, and constant channels") {
  for (const Device& device : all_devices()) {
    for (const bool along_rows : {false, true}) {
      INFO(describe(device), ", along rows: ", along_rows);
      const auto normalize = [&](const std::vector<double>& x, const std::optional<Tensor>& dy = {}) {
        return run_layer(BatchNorm(), {along_rows ? tensor({1, 1, std::ssize(x)}, x) : column(x)}, dy, Phase::train,
                         {.device = device});
      };
      CHECK(near(normalize({10000, 10001, 10002, 10003}).y, z));
      CHECK(near(normalize(std::vector(7, 1000000.125)).y, std::vector(7, 0.0), 0));
      CHECK(near(normalize({5, 5, 5, 5}, column({1, 0, 0, 0})).gradients[0], {237.1708, -79.0569, -79.0569, -79.0569}));
    }
  }
}

TEST_CASE("millions of elements a channel, far from zero or with outliers") {
  for (const Layout layout : {Layout::channels_first, Layout::channels_last}) {
    const Shape shape = layout == Layout::channels_first ? Shape{2, 2, 1'000'003} : Shape{2, 1'000'003, 2};
    const Tensor dy = rand_uniform(shape, 9, 11, 2);
    Tensor outliers = rand_uniform(shape, -1, 1, 1);
    outliers.view<float>()[0] = outliers.view<float>()[2'000'001] = 1e6;
    for (const Tensor& x : {rand_uniform(shape, 9999, 10001, 1), outliers}) {
      const Results exact = run_layer(SpatialBatchNorm(layout), {x.to(DType::f64)}, dy, Phase::train, lowered());
      const Results found = run_layer(SpatialBatchNorm(layout), {x}, dy);
      CHECK(relative_distance(found.y, exact.y) < 1e-4);
      for (std::size_t i = 0; i < 3; ++i) CHECK(relative_distance(found.gradients[i], exact.gradients[i]) < 1e-4);
    }
  }
}

TEST_CASE("one element a channel is an error that names the ways out, but one sample need not be") {
  const BatchNorm layer;
  run_layer(layer, {randn({3, 2}, 1)});
  const std::vector<Tensor> before = values_of(layer);
  CHECK_FAILS("a larger batch, batch renormalization or the inference phase", run_layer(layer, {randn({1, 2}, 1)}));
  CHECK_FAILS("single element", run_layer(layer, {randn({2, 2}, 1), tensor({2, 1}, {1, 0}, DType::boolean)}));
  CHECK(values_of(layer) == before);
  CHECK(near(run_layer(BatchNorm(), {tensor({1, 1, 2, 2}, {1, 2, 3, 4})}).y, z));
}

TEST_CASE("16-bit data has f32 parameters, and a batch of one gives the shift") {
  for (const DType dtype : {DType::f16, DType::bf16}) {
    const BatchNorm layer(presets::cntk({.spatial = false, .init_bias = 2}));
    const Results found = run_layer(layer, {tensor({1, 3}, {1, 2, 3}, dtype)}, ones({3}));
    CHECK(found.y == full({1, 3}, 2, dtype));
    CHECK(near(found.gradients[0], {0, 0, 0}, 0));
    CHECK(near(found.gradients[1], {0, 0, 0}, 0));
    CHECK(found.gradients[1].dtype() == DType::f32);
    CHECK(found.gradients[2] == ones({3}));
  }
}

TEST_CASE("f16 data whose squares overflow") {
  const BatchNorm layer;
  const Results found = run_layer(layer, {column({-300, 300}, DType::f16)}, column({-300, 300}));
  CHECK(near(found.y, {-1, 1}, 0));
  CHECK(near(found.gradients[1], {600}));
  CHECK(has_state(layer, 0, 18000.9));
}

TEST_CASE("an empty batch gives zero gradients and leaves the state alone") {
  for (const BatchNormOptions& options :
       {BatchNormOptions(), presets::chainer({.renorm = Renorm{3, 5}}), presets::cntk({.blend_time_constant = 4})}) {
    const BatchNorm layer(options);
    run_layer(layer, {randn({2, 3, 4}, 1)});
    const std::vector<Tensor> before = values_of(layer);
    const Results found = run_layer(layer, {zeros({0, 3, 4})});
    CHECK(found.y.shape() == Shape{0, 3, 4});
    CHECK(found.gradients[0].shape() == Shape{0, 3, 4});
    CHECK(near(found.gradients[1], {0, 0, 0}, 0));
    CHECK(near(found.gradients[2], {0, 0, 0}, 0));
    CHECK(values_of(layer) == before);
  }
}

TEST_CASE("inference on more than 65535 samples") {
  CHECK(near(run_layer(BatchNorm(), {full({65537, 1, 1, 1}, 2)}, {}, Phase::inference).y, std::vector(65537, 1.99999)));
}

TEST_CASE("a channel that is not finite keeps its state") {
  const BatchNorm layer;
  CHECK(!std::isfinite(run_layer(layer, {column({1, inf})}).y.at(0)));
  run_layer(layer, {column({1, 2, 3, 4})});
  CHECK(has_state(layer, 0.25, 1.066667));

  const BatchNorm two;
  run_layer(two, {tensor({2, 2}, {not_a_number, 1, 0, 3})});
  CHECK(near(two.parameter("running_mean").value(), {0, 0.2}));
}

TEST_CASE("a batch that is not finite does not count in an average") {
  const std::vector<double> rows{10, 0, 14, 2, not_a_number, 50, 1, 50, 20, 2, 24, 4};
  const auto batch = [&](Index i) { return tensor({2, 2}, {rows.begin() + 4 * i, rows.begin() + 4 * i + 4}); };
  const BatchNorm finetuned;
  finetuned.start_finetuning();
  for (const BatchNorm& layer :
       {BatchNorm({.averaging = Cumulative{}}), BatchNorm({.averaging = TimeConstant{-1}}), finetuned}) {
    for (const Index i : {0, 1, 2}) run_layer(layer, {batch(i)});
    CHECK(near(layer.parameter("running_mean").value(), {17, 2}));
  }
  const BatchNorm forgetful({.averaging = TimeConstant{100}});  // whose first batch replaces the state
  for (const Index i : {1, 0}) run_layer(forgetful, {batch(i)});
  CHECK(near(forgetful.parameter("running_mean").value(), {12, 1}));
  CHECK(forgetful.parameter("sample_count").value().item() == 2);

  const Dataset data(generate({DType::f32, {12, 2}}, [](Index i) { return i == 0 ? not_a_number : 17; }), zeros({12}));
  for (const std::uint64_t seed : {0, 1, 2, 3, 4, 5}) {
    recompute_statistics(forgetful, data, {.batch = 6, .seed = seed});
    CHECK(near(forgetful.parameter("running_mean").value(), {17, 17}));
  }
}

TEST_CASE("the state moves without parameters, and stands still when frozen or checked") {
  const Tensor x = column({1, 2, 3, 4});
  const BatchNorm bare({.scale = false, .shift = false});
  run_layer(bare, {x});
  CHECK(has_state(bare, 0.25, 1.066667));

  const BatchNorm frozen;
  frozen.freeze();
  run_layer(frozen, {x});
  CHECK(has_state(frozen, 0, 1));

  const BatchNorm checked;
  run_layer(checked, {x}, {}, Phase::inference);
  CHECK(check_gradients(checked, {x}));
  CHECK(has_state(checked, 0, 1));
}

TEST_CASE("the gradient in inference") {
  const BatchNorm layer({.initial_scale = 3, .initial_spread = 4 - 1e-5});
  CHECK(near(run_layer(layer, {column({1, 2})}, ones({2}), Phase::inference).gradients[0], {1.5, 1.5}));
}

TEST_CASE("padding may hold NaN") {
  const BatchNorm layer;
  const Tensor x = column({1, 2, 3, not_a_number, not_a_number, not_a_number});
  const Results found =
      run_layer(layer, {x, column({1, 1, 1, 0, 0, 0}, DType::boolean)}, column({1, 0, 0, 7, not_a_number, 7}));
  CHECK(near(found.y, {-1.224736, 0, 1.224736, 0, 0, 0}));
  CHECK(near(found.gradients[0], {0.204132, -0.408245, 0.204113, 0, 0, 0}));
  CHECK(near(found.gradients[2], {1}));
  CHECK(has_state(layer, 0.2, 1));
}

TEST_CASE("uneven and empty shards") {
  const BatchNorm layer;
  const Graph graph;
  const Vars shards{graph.constant(column({1, 2, 3})), graph.constant(column({10})), graph.constant(zeros({0, 1}))};
  const Normalized pure = batch_norm(shards);
  CHECK(near(evaluate(pure.mean), {4}));
  CHECK(near(evaluate(pure.variance), {12.5}));
  compile(layer.call(shards)).fprop();
  CHECK(has_state(layer, 0.4, 2.566667));
}

TEST_CASE("renorm's limits rise without recompiling") {
  const BatchNorm layer({.variant = Renorm{}, .initial_mean = 10, .initial_spread = 16});
  const Var y = layer(Graph().constant(column({1, 3})));
  Program program = compile(y);
  layer.set_limits(3, 1);
  program.fprop();
  CHECK(near(program.value(y), {-1.333332, -0.666668}));
}
