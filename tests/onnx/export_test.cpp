#include <cotan/io/onnx.hpp>
#include <cotan/io/onnx/tensors.hpp>

#include "../ops/cases.hpp"

namespace {

using Tensors = std::vector<Tensor>;

/// Exports for the first inputs, and runs the file on each. With COTAN_EXPORTS, the model and what it gives are also
/// left in that folder, for ONNX Runtime to run. Returns the operators of its main graph.
std::multiset<std::string> check_round_trips(const std::string& name, const Layer& model,
                                             const std::vector<Tensors>& runs, double tolerance,
                                             const ExportOptions& options = {}) {
  INFO(name);
  const ScratchFile file;
  std::optional<OnnxModel> back;
  for (std::size_t run = 0; run < runs.size(); ++run) {
    INFO(run);
    const Graph graph(Phase::inference);
    Vars vars;
    for (const Tensor& input : runs[run]) vars.push_back(graph.constant(input));
    const Tensors expected = evaluate_all(model.call(vars));
    if (!back) export_onnx(model, types_of(vars), file.path(), options);
    if (!back) back.emplace(file.path());
    const Tensors found = evaluate_all(back->call(vars));
    TensorFile values;
    for (std::size_t i = 0; i < expected.size(); ++i) {
      CHECK(found.at(i).dtype() == expected[i].dtype());
      CHECK(near(found[i], expected[i], tolerance));
      values.tensors[back->outputs()[i]] = expected[i];
    }
    for (std::size_t i = 0; i < vars.size(); ++i) values.tensors[back->inputs()[i].name] = runs[run][i];
    if (const char* kept = std::getenv("COTAN_EXPORTS")) {
      std::filesystem::copy_file(file.path(), message(kept, "/", name, " ", run, ".onnx"));
      write_safetensors(message(kept, "/", name, " ", run, ".safetensors"), values);
    }
  }
  onnx::ModelProto proto;
  REQUIRE(proto.ParseFromString(file.contents()));
  std::multiset<std::string> operators;
  for (const onnx::NodeProto& node : proto.graph().node()) operators.insert(node.op_type());
  return operators;
}

void check_round_trip(const std::string& name, const Layer& model, const Tensors& inputs, double tolerance,
                      bool any_batch = true) {
  check_round_trips(name, model, {inputs}, tolerance, {.any_batch = any_batch});
}

/// On [samples, steps, 4] of several sizes, and with `more` inputs for them.
std::multiset<std::string> check_any_length(const std::string& name, const Layer& model,
                                            const std::function<Tensors(Index samples, Index steps)>& more = {}) {
  std::vector<Tensors> runs;
  for (const auto& [samples, steps] : std::vector<std::pair<Index, Index>>{{2, 8}, {1, 3}, {5, 11}, {3, 6}}) {
    Tensors& inputs = runs.emplace_back(more ? more(samples, steps) : Tensors());
    inputs.insert(inputs.begin(), randn({samples, steps, 4}, steps));
  }
  return check_round_trips(name, model, runs, 1e-5, {.open_axes = {{0, 1, "steps"}}});
}

Tensors some_lengths(Index samples, Index steps) {
  return {generate({DType::i64, {samples}}, [=](Index i) { return i == 2 ? 0 : steps - i % 3; })};
}

}  // namespace

TEST_CASE("every op survives the round trip") {
  for (const OpCase& op : op_cases()) {
    check_round_trip(op.name, op.function, op.inputs_as(DType::f32), 1e-5, /*any_batch=*/false);
  }
}

TEST_CASE("every batch-norm preset survives the round trip") {
  const std::map<std::string, BatchNormOptions> all{
      {"pytorch", presets::pytorch({.affine = false})},
      {"keras", presets::keras()},
      {"onnx", presets::onnx()},
      {"chainer", presets::chainer({.renorm = Renorm{2, 1}})},
      {"cntk", presets::cntk({.spatial = false, .blend_time_constant = 3})},
      {"deeppy", presets::deeppy({.spatial = true})},
      {"theano", presets::theano({.axes = NormAxes::only({0, 2})})},
      {"caffe2", presets::caffe2({.order = Layout::channels_last})}};
  for (const auto& [name, options] : all) {
    for (const auto& [dtype, tolerance] :
         {std::pair(DType::f32, 1e-6), std::pair(DType::f64, 1e-9), std::pair(DType::f16, 1e-3)}) {
      const BatchNorm layer(options);
      run_layer(layer, {rand_uniform({6, 3, 2, 4}, 0, 5, 1, dtype)});
      for (const Parameter& parameter : layer.parameters())
        parameter.set(randn(parameter.value().shape(), 2, compute_dtype(dtype)));
      check_round_trip(message(name, " ", dtype), layer, {randn({2, 3, 2, 4}, 3, dtype)}, tolerance);
    }
  }
}

TEST_CASE("whole models take any batch size") {
  const auto attention = [](const Var& x) {
    const Vars parts = split_evenly(x, 2, 3);
    const Var scores = softmax(matmul(parts[0], transpose(parts[1])) / 2);
    return matmul(scores, parts[2]) + broadcast_to(x.graph().constant(ones({4})), {x.size(0), 1, 4});
  };
  const Layer text =
      Sequential{Embedding(9, 6), LayerNorm(), Linear(12), attention, GELU(), Flatten(), Dropout(0.5), Linear(3)};
  const Layer images =
      Sequential{Conv2d(4),  GroupNorm(2), PReLU({.axis = 1}), Upsample(2), ConvTranspose2d(1, {.stride = 2}),
                 make_cnn(), LogSoftmax()};
  for (const Index batch : {1, 5}) {
    check_round_trip(message("text ", batch), text, {rand_integers({batch, 5}, 9, 1)}, 1e-5);
    check_round_trip(message("images ", batch), images, {randn({batch, 2, 5, 5}, 1)}, 1e-5);
  }
}

TEST_CASE("recurrent layers are ONNX's own operators, at any length") {
  for (const bool both : {false, true}) {
    const RecurrentOptions options{
        .layers = 2, .bidirectional = both, .output = RecurrentOutput::all, .bias = both, .recompute = true};
    const std::map<std::string, Layer> layers{
        {"RNN", RNN(3, options)}, {"GRU", GRU(3, options)}, {"LSTM", LSTM(3, options)}};
    for (const auto& [name, layer] : layers) {
      const auto operators = check_any_length(message(name, both), layer);
      CHECK(operators.count(name) == (both ? 4 : 2));
      CHECK(!operators.contains("Scan"));
      CHECK(check_any_length(message(name, both, " lengths"), layer, some_lengths).contains(name));
    }
  }
  CHECK(check_any_length("RNN with relu", RNN(3, {.output = RecurrentOutput::last, .relu = true})).contains("RNN"));
  CHECK(check_any_length("projected", LSTM(5, {.bidirectional = true, .projection = 2}), some_lengths).count("Scan") ==
        2);

  const Layer gru = GRU(3, {.output = RecurrentOutput::all});
  const auto with_state = [](Index samples, Index steps) {
    return Tensors{randn({samples, steps, 4}, 1), some_lengths(samples, steps)[0], randn({1, samples, 3}, 2)};
  };
  check_round_trips("state", gru, {with_state(2, 5), with_state(4, 1)}, 1e-5,
                    {.open_axes = {{0, 1, "steps"}, {2, 1, "batch"}}});
}

TEST_CASE("the masks of padded models are exported, and imported models get them") {
  constexpr Layout layout = Layout::channels_last;
  const Sequential plain{Conv1d(4, {.stride = 2, .padding = 1, .layout = layout}),
                         BatchNorm({.axes = NormAxes::all_but(-1)}),
                         GroupNorm(2, {.layout = layout}),
                         MaxPool1d(3, {.stride = 1, .padding = 1, .layout = layout}),
                         GRU(3, {.bidirectional = true}),
                         LayerNorm(),
                         GlobalAveragePool(layout)};
  check_any_length("masked", plain, some_lengths);
  check_any_length("tagger", Sequential{Linear(3), RMSNorm(), GRU(3), Linear(2)}, some_lengths);
  const auto own = [](const NamedParts& my, const Var& x, const Var& lengths) {
    return my["head"](tanh(my["gru"](x, lengths)));
  };
  check_any_length("own", LambdaLayer({{"gru", GRU(3)}, {"head", Linear(2)}}, own), some_lengths);

  const ScratchFile file;
  export_onnx(plain, {{DType::f32, {2, 8, 4}}}, file.path(), {.open_axes = {{0, 1, "steps"}}});
  const Tensors inputs{randn({3, 9, 4}, 1), Tensor({3}, {9, 4, 1})};
  CHECK(near(Predictor(OnnxModel(file.path())).call(inputs)[0], Predictor(plain).call(inputs)[0], 1e-5));
}

TEST_CASE("an upsample exports for any count of channels") {
  check_any_length("nearest upsample", [](const Var& x) { return upsample(x, 2); });
  check_any_length("linear upsample", [](const Var& x) { return upsample(x, 2, {Interpolation::linear}); });
}

TEST_CASE("loops are Scan, at any length") {
  const auto nested = [](const NamedParts& my, const Var& x) {
    const auto step = [&](const Vars& carried, const Vars& slices) -> Scanned {
      const auto settle = [&](const Vars& h, const Vars&) { return Scanned{{tanh(my["mix"](h[0]) + slices[0])}}; };
      const Var h = scan(settle, carried, {}, {.length = 3}).carried[0];
      return {{h}, {h - mean(h, {0}, {.keep_axes = true})}};
    };
    const Var start = x.graph().constant(zeros({x.size(0), 4}));
    const Scanned result = scan(step, {start}, {x}, {.axis = 1, .reverse = true, .recompute = true});
    return Vars{result.outputs[0], result.carried[0]};
  };
  CHECK(check_any_length("nested", LambdaLayer({{"mix", Linear(4)}}, nested)).count("Scan") == 1);
  const auto rollout = [](const Var& x) {
    const auto step = [](const Vars& h, const Vars&) { return Scanned{{sin(h[0])}, {h[0]}}; };
    return scan(step, {select(x, 1, -1)}, {}, {.length = x.size(1) + 2}).outputs[0];
  };
  check_any_length("rollout", rollout);
}

TEST_CASE("attention, and whatever counts or indexes the open axes") {
  const TransformerOptions options{.causal = true, .rotary = RotaryOptions{}, .norm = RMSNorm()};
  check_any_length("encoder", TransformerStack(TransformerEncoderLayer(2, 8, options), 2), some_lengths);
  check_any_length("positions", Sequential{LearnedPositions(12), SinusoidalPositions(),
                                           MultiheadAttention(2, {.causal = true, .window = 3})});
  const Layer decoder = TransformerDecoderLayer(2, 8, {.causal = true});
  check_round_trips("decoder", decoder,
                    {{randn({2, 3, 4}, 1), randn({2, 5, 4}, 2)}, {randn({1, 7, 4}, 3), randn({1, 2, 4}, 4)}}, 1e-5,
                    {.open_axes = {{0, 1, "steps"}, {1, 1, "memory"}}});
  check_any_length("counting", [](const Var& x) {
    const Var steps = slice(x, 1, {.step = 2});
    return Vars{argmax(x, {0, 1}),
                argmax(x, {2}),
                mean(x),
                mean(steps, {1}),
                cumsum(x, 1),
                top_k(x, 2, {.axis = 1}).values,
                tril(x),
                flatten(x),
                tile(x, {2, 3, 1}),
                pad(x, {0, 2, 0}, {0, 1, 0}, PadMode::reflect),
                slice(x, 1, {1, -1}),
                scatter_add(x, 2, argmin(x, {2}, {.keep_axes = true}), max(x, {2}, {.keep_axes = true}))};
  });
  check_any_length("a short table", [](const Var& x) {
    return x + slice(x.graph().constant(randn({11, 4}, 1)), 0, {0, x.size(1)});
  });
  check_any_length("derivative",
                   [](const Var& x) { return gradient(sum(square(slice(tanh(x), 2, {.step = -2}))), x); });
}

TEST_CASE("a slice that cuts only a long axis is right at every size") {
  const auto check = [](const std::string& name, Index cut, const Layer& model) {
    std::vector<Tensors> runs;
    for (const Index steps : {Index{8}, Index{1}, cut - 3, cut, cut + 5}) runs.push_back({randn({2, steps}, steps)});
    check_round_trips(message(name, " ", cut), model, runs, 1e-5, {.open_axes = {{0, 1, "steps"}}});
  };
  for (const Index cut : {16, 5000}) {
    check("head", cut, [=](const Var& x) { return slice(x, 1, {0, cut}); });
    check("tail", cut, [=](const Var& x) { return slice(x, 1, {-cut}); });
    check("mean of head", cut, [=](const Var& x) { return mean(slice(x, 1, {0, cut})); });
    check("sum of head", cut, [=](const Var& x) { return sum(slice(x, 1, {0, cut}), {1}) / cut; });
  }
  check_round_trips(
      "first samples",
      [](const Var& x) {
        return mean(slice(x, 0, {0, 4}), {0});
      },
      {{randn({1, 2}, 1)}, {randn({3, 2}, 2)}, {randn({9, 2}, 3)}}, 1e-6);
}

TEST_CASE("a branch or a limit on an open size is refused, wherever its threshold lies") {
  const ScratchFile file("old");
  const auto write = [&](Index batch, const Layer& model) {
    export_onnx(model, {{DType::f32, {batch, 3}}}, file.path());
  };
  for (const Index batch : {1, 4}) {
    for (const Index limit : {1, 2, 100, 5000, 1'000'000}) {
      INFO(batch, " ", limit);
      CHECK_FAILS(".any_batch = false",
                  write(batch, [=](const Var& x) { return x.size(0) > limit ? clip(x, -1e6, 1e6) : x; }));
      CHECK_FAILS(".any_batch = false", write(batch, [=](const Var& x) { return x / std::min(x.size(0), limit + 1); }));
    }
  }
  CHECK_FAILS("at batch = 7", write(7, [](const Var& x) { return x.size(0) == 7 ? -x : x; }));

  // The ends are those of what the model takes.
  for (const Index limit : {20, 1900}) {
    CHECK_FAILS(".any_batch = false", write(64, [=](const Var& x) {
                  require(x.size(0) >= 10 && x.size(0) <= 2000, "not this size");
                  return x * (x.size(0) > limit ? 2 : 3);
                }));
  }
  CHECK(file.contents() == "old");
  CHECK_NOTHROW(write(0, Flatten()));  // which stands for any size
}

TEST_CASE("a branch on several open sizes together, or on a remainder, is refused") {
  const ScratchFile file;
  const auto write = [&](const std::function<bool(Index, Index)>& branches) {
    const Layer model = [&](const Var& x) { return branches(x.size(0), x.size(1)) ? x * 2 : x; };
    export_onnx(model, {{DType::f32, {1, 8, 4}}}, file.path(), {.open_axes = {{0, 1, "steps"}}});
  };
  CHECK_FAILS("batch = 1", write([](Index batch, Index steps) { return batch == 1 && steps == 1; }));
  for (const Index divisor : {3, 5, 7, 11, 13, 100}) {
    INFO(divisor);
    CHECK_FAILS("open fewer axes", write([=](Index, Index steps) { return steps % divisor == 0; }));
  }
  CHECK_FAILS("open fewer axes", write([](Index, Index steps) {
                require(steps <= 512, "too long");
                return steps % 35 == 0;
              }));
}

TEST_CASE("ops that do nothing at a size of 1 are no branch") {
  const std::map<std::string, Layer> models{
      {"tiled",
       [](const Var& x) {
         return tile(mean(x, {1}, {.keep_axes = true}), {1, x.size(1), 1});
       }},
      {"last step", [](const Var& x) { return gradient(sum(square(select(x, 1, -1))), x); }},
      {"rolled",
       [](const Var& x) {
         return concatenate({slice(x, 1, {-1}), slice(x, 1, {0, -1})}, 1);
       }},
      {"one step", LSTM(5, {.projection = 2})}};
  for (const auto& [name, model] : models)
    check_round_trips(name, model, {{randn({1, 1, 4}, 1)}, {randn({3, 5, 4}, 2)}}, 1e-5,
                      {.open_axes = {{0, 1, "steps"}}});
}

TEST_CASE("exported functions keep their digits near 0") {
  const Layer model = [](const Var& x) { return Vars{expm1(x) / x, log1p(x) / x, elu(x) / x}; };
  check_round_trip("near 0", model, {tensor({7}, {1e-8, -1e-8, 1e-4, -1e-4, 0.9, -0.9, 30})}, 1e-6);
  check_round_trip(
      "far from 0", [](const Var& x) { return expm1(x); }, {tensor({5}, {-inf, -200, 200, inf, not_a_number})}, 1e-6);
}

namespace {

/// The operators that have no bf16 must read what was cast to f32.
void check_widened(const onnx::ModelProto& proto) {
  const std::set<std::string> without_bf16{"Atan",    "AveragePool", "Conv", "ConvTranspose", "Cos",
                                           "MaxPool", "Round",       "Sin",  "Softplus",      "TopK"};
  std::set<std::string> widened;
  for (const onnx::NodeProto& node : proto.graph().node()) {
    const bool is_wide =
        node.op_type() == "Cast"
            ? node.attribute(0).i() == onnx::TensorProto::FLOAT
            : std::ranges::any_of(node.input(), [&](const std::string& name) { return widened.contains(name); });
    if (is_wide) widened.insert(node.output(0));
    if (without_bf16.contains(node.op_type())) CHECK(widened.contains(node.input(0)));
  }
}

}  // namespace

TEST_CASE("every op is exported in every dtype, with none that its operator lacks") {
  const ScratchFile file;
  for (const OpCase& op : op_cases()) {
    for (const DType dtype : {DType::f16, DType::bf16, DType::f64, DType::i64, DType::boolean}) {
      INFO(op.name, " ", dtype);
      const Graph graph(Phase::inference);
      Vars inputs;
      for (const Tensor& input : op.inputs_as(dtype)) inputs.push_back(graph.constant(input));
      Vars expected;
      try {
        expected = op.function(inputs);
      } catch (const Error&) {
        continue;  // it does not take this dtype
      }
      export_onnx(op.function, types_of(inputs), file.path(), {.any_batch = false});
      CHECK(types_of(OnnxModel(file.path()).call(inputs)) == types_of(expected));
      if (const char* kept = std::getenv("COTAN_EXPORTS"))  // for ONNX's checker
        std::filesystem::copy_file(file.path(), message(kept, "/", op.name, " in ", dtype, ".typed"));

      onnx::ModelProto proto;
      REQUIRE(proto.ParseFromString(file.contents()));
      if (dtype == DType::bf16) check_widened(proto);
    }
  }
}

TEST_CASE("images of any size") {
  const Layer down =
      Sequential{Conv2d(3, {.stride = 2, .padding = 1}), ReLU(), Upsample(2, {.interpolation = Interpolation::linear})};
  const ExportOptions open{.open_axes = {{0, 2, "height"}, {0, 3, "width"}}};
  check_round_trips("pooled", Sequential{down, MaxPool2d(2), InstanceNorm(), GlobalAveragePool()},
                    {{randn({2, 2, 8, 8}, 1)}, {randn({1, 2, 7, 13}, 2)}}, 1e-5, open);
  check_round_trips("skip",
                    LambdaLayer({{"down", down}},
                                [](const NamedParts& my, Var x) {
                                  return concatenate({x, my["down"](x)}, 1);
                                }),
                    {{randn({2, 2, 8, 8}, 1)}, {randn({1, 2, 6, 14}, 2)}}, 1e-5, open);
}

TEST_CASE("pooling that rounds up has the same size for every reader") {
  const Tensor x = randn({2, 1, 5, 5}, 1);
  const auto pooled = [](const Var& v) {
    return max_pool(v, 2, {.padding = 1, .round_up = true}) * v.graph().constant(ones({3, 3}));
  };
  check_round_trip("rounded up", pooled, {x}, 1e-6);
  Dice dice(1);
  for (int i = 0; i < 24; ++i) {
    const Index kernel = 2 + dice.roll(2);
    const Index dilation = 1 + dice.roll(2);
    const PoolOptions options{1 + dice.roll(3), dice.roll(kernel), dilation, i % 4 != 0, dice.roll(2) == 0};
    check_round_trip(
        message("pool ", i),
        [=](const Var& v) {
          return Vars{max_pool(v, kernel, options), average_pool(v, kernel, options)};
        },
        {x}, 1e-6);
  }
}

TEST_CASE("random draws stay random") {
  const LambdaLayer noisy({{"noise", Random(1)}}, [](const NamedParts& my, Var x) {
    return x + my.random("noise").normal(x.graph(), x.shape());
  });
  const ScratchFile file;
  export_onnx(noisy, {{DType::f32, {1, 2}}}, file.path());
  const OnnxModel back(file.path());
  const Var x = Graph(Phase::inference).constant(zeros({5000, 2}));
  CHECK(near(evaluate(variance(back(x) - back(x))), {2}, 0.05));
}

TEST_CASE("an export has the batch axis, the parameters' names and ONNX's momentum") {
  const Sequential net{Linear(2), BatchNorm({.averaging = BatchWeight{0.2}})};
  run_layer(net, {randn({4, 3}, 1)});
  const ScratchFile file;
  export_onnx(net, {{DType::f32, {4, 3}}}, file.path(), {.input_names = {"features"}});
  onnx::ModelProto model;
  REQUIRE(model.ParseFromString(file.contents()));
  CHECK(model.graph().output(0).type().tensor_type().shape().dim(0).dim_param() == "batch");
  const auto norm = std::ranges::find(model.graph().node(), "BatchNormalization", &onnx::NodeProto::op_type);
  CHECK(std::ranges::find(norm->attribute(), "momentum", &onnx::AttributeProto::name)->f() == 0.8F);

  const OnnxModel back(file.path());
  CHECK(back.inputs()[0].name == "features");
  CHECK(back.parameters().size() == 4);
  for (const Parameter& state : back.state()) CHECK(state.value() == net.parameter(state.name()).value());
  CHECK(check_gradients(back, {randn({7, 3}, 1)}));
  CHECK_FAILS("'features' must be f32[-1,3], not f32[7,2]", run_layer(back, {zeros({7, 2})}));
  CHECK_FAILS("takes 1 inputs (features), not 2", run_layer(back, {zeros({7, 3}), zeros({7})}));

  export_onnx(back, {{DType::f32, {4, 3}}}, file.path(), {.any_batch = false});
  const OnnxModel again(file.path());
  for (const Parameter& own : back.everything()) CHECK_NOTHROW(again.parameter(own.name()));
  CHECK_FAILS("fixed batch size", run_layer(again, {zeros({7, 3})}));
}

TEST_CASE("an exported variance is not named after the inverse deviation that it comes from") {
  const BatchNorm norm({.tracks = Tracks::inverse_std});
  Predictor{norm}(ones({4, 3}));  // at 1 the two are equal
  const ScratchFile file;
  export_onnx(norm, {{DType::f32, {4, 3}}}, file.path());
  CHECK(OnnxModel(file.path()).parameter("running_var").value() == ones({3}));
}

TEST_CASE("what cannot be exported is named") {
  struct Mystery {
    static std::string name() { return "exp"; }
    static Types setup(const Types& inputs) { return inputs; }
    static void fprop(Forward<float>) {}
  };
  const ScratchFile file("old");
  const auto write = [&](const Layer& model) { export_onnx(model, {{DType::f32, {2, 3}}}, file.path()); };
  CHECK_FAILS(": exp", write([](const Var& x) { return apply(Mystery{}, x); }));
  CHECK_FAILS("depends on the batch size", write([](const Var& x) { return x / std::sqrt(x.size(0)); }));
  CHECK_FAILS("no shape yet", write(Linear(1)));
  CHECK(file.contents() == "old");
}
