#include <cotan/io/onnx.hpp>
#include <cotan/io/onnx/tensors.hpp>

#include "../ops/cases.hpp"

namespace {

/// With COTAN_EXPORTS, the model and what it gives are also left in that folder, for ONNX Runtime to run.
void check_round_trip(const std::string& name, const Layer& model, const std::vector<Tensor>& inputs, double tolerance,
                      bool any_batch = true) {
  INFO(name);
  const char* kept = std::getenv("COTAN_EXPORTS");
  const ScratchFile scratch;
  const std::filesystem::path path = kept != nullptr ? std::filesystem::path(kept) / (name + ".onnx") : scratch.path();
  const Graph graph(Phase::inference);
  Vars vars;
  for (const Tensor& input : inputs) vars.push_back(graph.constant(input));
  const Tensor expected = evaluate(model.call(vars)[0]);
  export_onnx(model, types_of(vars), path, {.any_batch = any_batch});
  const OnnxModel back(path);
  const Tensor found = evaluate(back.call(vars)[0]);
  CHECK(found.dtype() == expected.dtype());
  CHECK(near(found, expected, tolerance));
  TensorFile values{{{"output", expected}}};
  for (std::size_t i = 0; i < inputs.size(); ++i) values.tensors[back.inputs()[i].name] = inputs[i];
  if (kept != nullptr) write_safetensors(std::filesystem::path(kept) / (name + ".safetensors"), values);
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
