// Every variant of batch norm, at every rank and in both layouts.
#include "support.hpp"

namespace {

struct Form {
  Shape shape;
  Layout layout;
  NormAxes axes() const { return NormAxes::all_but(layout == Layout::channels_last ? -1 : 1); }
  Shape mask_shape() const { return reduced_shape(shape, {layout == Layout::channels_last ? -1 : 1}); }
};

std::vector<Form> forms() {
  std::vector<Form> all;
  for (const Shape& shape : {Shape{5, 2}, Shape{3, 2, 2}, Shape{2, 2, 3, 2}, Shape{2, 2, 1, 3, 2}}) {
    for (const Layout layout : {Layout::channels_first, Layout::channels_last}) all.push_back({shape, layout});
  }
  return all;
}

std::vector<std::pair<std::string, BatchNormOptions>> variants() {
  return {{"plain", {}},
          {"no affine part", presets::pytorch({.affine = false})},
          {"renorm, unclipped", presets::chainer({.renorm = Renorm{100, 100}})},
          {"renorm, clipped", presets::chainer({.renorm = Renorm{1.01, 0.01}})},
          {"blend", presets::cntk({.normalization_time_constant = 10, .blend_time_constant = 6})},
          {"blend of the state alone", presets::cntk({.normalization_time_constant = inf, .blend_time_constant = inf})},
          {"inverse deviation", presets::deeppy()},
          {"noise", presets::deeppy({.noise_std = 0.5})}};
}

/// A layer with two channels, γ ≠ 1 and a state that is not trivial.
BatchNorm used_layer(BatchNormOptions options, const Form& form, DType dtype = DType::f32) {
  options.axes = form.axes();
  BatchNorm layer(options);
  if (options.scale) layer.parameter("weight").set(tensor({2}, {1.7, -0.6}, dtype));
  if (options.shift) layer.parameter("bias").set(tensor({2}, {0.3, -1}, dtype));
  layer.set_statistics(tensor({2}, {0.4, -0.7}, dtype), tensor({2}, {1.9, 0.6}, dtype), 5);
  return layer;
}

Tensor mask_for(const Form& form) {
  return generate({DType::boolean, form.mask_shape()}, [](Index i) { return i % 4 != 1; });
}

void check_twice(const Function& function, const std::vector<Tensor>& inputs, std::uint64_t seed,
                 Phase phase = Phase::train) {
  const GradientReport report = check_gradients(function, inputs, {.seed = seed, .second_order = true, .phase = phase});
  CHECK_MESSAGE(report, report);
}

}  // namespace

TEST_CASE("each variant has true first and second derivatives: whole, masked, in shards and in inference") {
  for (std::uint64_t seed = 0; seed < seed_count(1); ++seed) {
    for (const auto& variant : variants()) {
      for (const Form& form : forms()) {
        INFO(variant.first, " on ", form.shape,
             std::string(form.layout == Layout::channels_last ? " channels last" : ""), ", seed ", seed);
        const Function layer = as_function(used_layer(variant.second, form));
        const Tensor x = randn(form.shape, seed);
        Shape one = form.shape;
        Shape none = form.shape;
        one[0] = 1;
        none[0] = 0;
        check_twice(layer, {x}, seed);
        check_twice(layer, {x}, seed, Phase::inference);
        check_twice(layer, {x, mask_for(form)}, seed);
        check_twice(layer, {zeros(none), x, randn(one, seed + 1000)}, seed);
      }
    }
  }
}

TEST_CASE("each variant's tuned form matches its lowering, in each dtype") {
  for (const auto& variant : variants()) {
    for (const Form& form : forms()) {
      for (const auto& [dtype, tolerance] : {std::pair(DType::f64, 1e-12), std::pair(DType::f32, 1e-5),
                                             std::pair(DType::f16, 4e-3), std::pair(DType::bf16, 3e-2)}) {
        INFO(variant.first, " on ", form.shape, " in ", message(dtype));
        const Tensor x = randn(form.shape, 1, DType::bf16);
        const BatchNorm exact = used_layer(variant.second, form, DType::f64);
        const BatchNorm tuned = used_layer(variant.second, form, compute_dtype(dtype));
        const Results expected = run_layer(exact, {x.to(DType::f64)}, {}, Phase::train, lowered());
        CHECK(near(run_layer(tuned, {x.to(dtype)}), expected, tolerance));
        for (std::size_t i = 0; i < 3; ++i) CHECK(near(tuned.state()[i].value(), exact.state()[i].value(), tolerance));
      }
    }
  }
}

TEST_CASE("a mask gives what the valid samples give alone") {
  const Form form{{6, 2}, Layout::channels_first};
  const std::vector<Index> valid{0, 2, 3, 4};
  const Tensor x = rand_uniform(form.shape, 999, 1001, 1, DType::f64);
  const Tensor dy = randn(form.shape, 2);
  for (const auto& variant : variants()) {
    if (variant.first == "noise") continue;  // a draw depends on the element's position
    INFO(variant.first);
    const BatchNorm masked = used_layer(variant.second, form, DType::f64);
    const BatchNorm alone = used_layer(variant.second, form, DType::f64);
    Results found = run_layer(masked, {x, mask_for(form)}, dy);
    found.y = select_rows(found.y, valid);
    found.gradients[0] = select_rows(found.gradients[0], valid);
    CHECK(near(found, run_layer(alone, {select_rows(x, valid)}, select_rows(dy, valid)), 1e-9));
    for (std::size_t i = 0; i < 3; ++i) CHECK(near(masked.state()[i].value(), alone.state()[i].value(), 1e-9));
  }
}

TEST_CASE("each variant runs on the four passes, with one sweep for dx") {
  for (const auto& variant : variants()) {
    INFO(variant.first);
    const Form form{{4, 2, 3}, Layout::channels_first};
    const Var x = Graph().input("x", form.shape);
    const BatchNorm layer = used_layer(variant.second, form);
    const Var y = layer(x);
    const Program program = compile(y, {.wrt = {x, layer.parameters()}, .rewrites = {.skip = {"absorb"}}});
    const Index fused = count_ops(program, "batch_norm gradient");
    for (const char* pass : {"moments pass", "affine pass", "sums pass", "combine pass"})
      CHECK(count_ops(program, pass) == 1 - fused);
  }
}

TEST_CASE("every output of the pure functions is differentiable in every input") {
  const auto training = [](const Form& form) -> Function {
    return [form](const Vars& in) -> Vars {
      const Normalized out = batch_norm(in[0], {in[1], in[2], form.axes(), in[5]},
                                        {.mean = in[3], .variance = in[4], .batch_weight = in[6]});
      return {out.y, out.mean, out.variance, out.inverse_std, out.running.mean, out.running.variance};
    };
  };
  for (const Form& form : forms()) {
    INFO(form.shape);
    const std::vector<Tensor> inputs{
        randn(form.shape, 1),      randn({2}, 2), randn({2}, 3), randn({2}, 4), rand_uniform({2}, 0.5, 2, 5),
        full({}, 0.1, DType::f64), full({}, 0.3)};
    check_twice(training(form), inputs, 0);
    check_twice(
        [&](const Vars& in) {
          return Vars{batch_norm_inference(in[0], {in[1], in[2], form.axes(), in[5]}, {in[3], in[4]})};
        },
        inputs, 0);
    check_twice(
        [&](const Vars& in) {
          return Vars{batch_renorm(in[0], 3, 5, {in[1], in[2], form.axes()}).y};
        },
        inputs, 0);
  }
}

TEST_CASE("layer, group and instance norm have true first and second derivatives") {
  for (const Form& form : forms()) {
    INFO(form.shape);
    std::vector<Layer> layers{LayerNorm({.last_axes = form.shape.size() - 1}), GroupNorm(1, {.layout = form.layout})};
    if (form.shape.size() > 2) layers.push_back(InstanceNorm({.layout = form.layout}));
    for (const Layer& layer : layers) {
      layer(Graph().input("x", form.shape));
      for (const Parameter& parameter : layer.parameters()) parameter.set(randn(parameter.value().shape(), 1));
      check_twice(as_function(layer), {randn(form.shape, 2)}, 0);
    }
  }
}
