#include <cotan/io/onnx.hpp>

#include "text_models.hpp"

namespace {

std::string names_in(const Parameters& parameters) {
  std::string list;
  for (const Parameter& parameter : parameters) list += parameter.name() + " ";
  return list;
}

/// The names of what one step on x[4, 2] changes.
std::string trained_by_a_step(const Layer& model) {
  const Tensor x = randn({4, 2}, 1);
  const Tensor y = Predictor(model)(x);
  const Layer before = model.clone();
  Trainer(model, SquaredError(), Sgd({.rate = 0.1})).step({x, randn(y.shape(), 2)});
  Parameters changed = model.everything();
  std::erase_if(changed, [&](const Parameter& one) {
    return one.role() == Role::setting || one.value() == before.parameter(one.name()).value();
  });
  return names_in(changed);
}

OnnxModel after_round_trip(const Layer& model) {
  const ScratchFile file;
  export_onnx(model, {{DType::f32, {4, 2}}}, file.path());
  return OnnxModel(file.path());
}

/// With the producer of PyTorch's older exporter, which records nothing else.
OnnxModel from_pytorch(const std::string& graph, const ImportOptions& options = {}) {
  onnx::ModelProto proto;
  proto.set_producer_name("pytorch");
  return OnnxModel(ScratchFile(model_of(graph) + proto.SerializeAsString()).path(), options);
}

struct OfEveryRole {
  Parameter mean{tensor({2}, {0.3, 0.7}), Role::state};
  Parameter temperature{full({}, 1.5)};
  Parameter gate{tensor({2}, {0, 1}), Role::undecayed_weight};
  Parameter target{tensor({2}, {0.2, 0.4})};
  Layer fixed = Linear(2);
  Layer norm = BatchNorm();

  void members(Members& list) {
    list("mean", mean);
    list("temperature", temperature);
    list("gate", gate);
    list("target", target);
    list("fixed", fixed);
    list("norm", norm);
  }
  Var forward(Var x) const {
    const Graph graph = x.graph();
    x = norm(fixed(tanh(norm(x - graph.parameter(mean)))));
    return x * graph.parameter(temperature) * graph.parameter(gate) + x * stop_gradient(graph.parameter(target)) +
           0 * graph.parameter(target);
  }
};

}  // namespace

TEST_CASE("an exported file says what trains") {
  const Layer model = OfEveryRole{};
  Predictor{model}(ones({4, 2}));
  model.layer("fixed").freeze();
  const OnnxModel back = after_round_trip(model);
  CHECK(names_in(back.parameters()) == "fixed.bias fixed.weight gate norm.bias norm.weight target temperature ");
  CHECK(names_in(back.state()) == "mean norm.running_mean norm.running_var ");
  CHECK(back.parameter("gate").role() == Role::undecayed_weight);
  CHECK(trained_by_a_step(back) == "gate norm.bias norm.weight temperature ");
}

TEST_CASE("where a file does not say what trains, masks and single numbers are state") {
  const std::string graph =
      floats("w", "2, 1", "1, 0") + floats("bias", "1", "0") + floats("scale", "1", "0.5") +
      floats("causal", "2", "0, -inf") + floats("keep", "2", "1, 0") + floats("gain", "2", "1, 1") +
      node_of("MatMul", {"x", "w"}, "a") + node_of("Add", {"bias", "a"}, "b") + node_of("Mul", {"b", "scale"}, "c") +
      node_of("Mul", {"c", "keep"}, "d") + node_of("Mul", {"d", "gain"}, "e") + node_of("Add", {"e", "causal"}, "y");
  const OnnxModel model = imported(graph);
  CHECK(names_in(model.parameters()) == "bias gain w ");
  CHECK(names_in(model.state()) == "causal keep scale ");
  CHECK(names_in(imported(graph, {.train_scalars = true}).parameters()) == "bias gain scale w ");

  // Release 1.0 trained them all, and its checkpoints have the optimizer's state for them.
  const Adam adam;
  Trainer(model, SoftmaxCrossEntropy(), adam).step({ones({1, 2}), zeros({1}, DType::i64)});
  TensorFile old = make_checkpoint(model, {adam});
  old.tensors["optimizer.0.keep.exp_avg"] = zeros({2});
  const OnnxModel resumed = imported(graph);
  restore_checkpoint(resumed, {Adam()}, old);
  CHECK(values_of(resumed) == values_of(model));
}

TEST_CASE("a single number that PyTorch calls a parameter trains, and older files may lack it") {
  onnx::ModelProto proto;
  REQUIRE(proto.ParseFromString(model_of(floats("t", "", "2") + floats("w", "2", "3, 4") +
                                         "node { op_type: 'Mul' input: ['x', 't'] output: 'z' } "
                                         "node { op_type: 'Mul' input: ['z', 'w'] output: 'y' }")));
  const OnnxModel before(ScratchFile(proto.SerializeAsString()).path());
  const Adam adam;
  Trainer(before, SquaredError(), adam).step({ones({1, 2}), ones({1, 2})});

  onnx::StringStringEntryProto kind;
  kind.set_key("pkg.torch.export.graph_signature.InputSpec.kind");
  kind.set_value("PARAMETER");
  const std::string entry = kind.SerializeAsString();  // as field 4, which the schema may not know
  REQUIRE(proto.mutable_graph()->add_value_info()->ParseFromString(
      message("\n\1t\"", static_cast<char>(entry.size()), entry)));
  const OnnxModel after(ScratchFile(proto.SerializeAsString()).path());
  CHECK(after.parameters().size() == 2);
  load_weights(after, weights_of(before));
  restore_checkpoint(after, {Adam()}, make_checkpoint(before, {adam}));
  CHECK(after.parameter("w").value() == before.parameter("w").value());
  CHECK(after.parameter("t").value().item() == 2);
}

TEST_CASE("tensors that an exporter has merged run, and refuse to train") {
  const std::string norm = floats("one", "2", "1, 1") + floats("zero", "2", "0, 0") + floats("w", "2", "1, 2") +
                           node_of("BatchNormalization", {"x", "one", "zero", "zero", "one"}, "h") +
                           node_of("Mul", {"h", "w"});
  CHECK_FAILS("each of 'one', 'zero' stands for several", trained_by_a_step(imported(norm)));
  const std::string a = floats("a", "2", "1, 1");
  const OnnxModel merged = imported(a + node_of("Identity", {"a"}, "b") + node_of("Sum", {"x", "a", "b"}));
  CHECK(near(Predictor(merged)(ones({1, 2})), {3, 3}));
  const Var x = Graph().constant(ones({1, 2}));
  CHECK(near(evaluate(gradient(merged(x), x)), {1, 1}));
  CHECK_FAILS("'a' stands for several equal tensors", trained_by_a_step(merged));
  CHECK_FAILS("'a' comes from an imported model", trained_by_a_step(after_round_trip(merged)));
  CHECK(trained_by_a_step(imported(a + node_of("Sum", {"x", "a", "a"}))) == "a ");
}

TEST_CASE("untrained weights that the older exporter has merged train apart, and load what was stored for both") {
  const std::string graph = floats("first.bias", "2", "0, 0") + node_of("Identity", {"first.bias"}, "second.bias") +
                            node_of("Add", {"x", "first.bias"}, "h") + node_of("Tanh", {"h"}, "t") +
                            node_of("Add", {"t", "second.bias"});
  const OnnxModel parted = from_pytorch(graph);
  CHECK(trained_by_a_step(parted) == "first.bias second.bias ");
  CHECK(parted.parameter("first.bias").value() != parted.parameter("second.bias").value());

  const OnnxModel merged = from_pytorch(graph, {.trains = {{"first.bias", true}}});  // as earlier releases had it
  const Adam adam;
  Trainer(merged, SquaredError(), adam).step({ones({1, 2}), zeros({1, 2})});
  const Tensor expected = Predictor(merged)(ones({1, 2}));
  const Layer wrapped = Sequential{parted.clone()};
  load_weights(wrapped, weights_of(Sequential{merged}));
  CHECK(Predictor(wrapped)(ones({1, 2})) == expected);
  restore_checkpoint(parted, {Adam()}, make_checkpoint(merged, {adam}));
  CHECK(Predictor(parted)(ones({1, 2})) == expected);
  const Tensor second = parted.parameter("second.bias").value();
  TensorFile backbone;
  backbone.tensors.emplace("first.bias", full({2}, 7));
  CHECK(load_weights(parted, backbone, {.partial = true}).missing == std::vector<std::string>{"second.bias"});
  CHECK(parted.parameter("second.bias").value() == second);
  CHECK_FAILS("Missing: first.bias, second.bias", load_weights(parted, TensorFile()));
}

TEST_CASE("the transpose of a tied weight refuses to train apart from it") {
  const auto with = [](const char* second) {
    return from_pytorch(floats("first.weight", "2, 2", "1, 2, 3, 4") + floats("onnx::MatMul_6", "2, 2", second) +
                        node_of("MatMul", {"x", "first.weight"}, "h") + node_of("MatMul", {"h", "onnx::MatMul_6"}));
  };
  CHECK_FAILS("'onnx::MatMul_6' is a copy of 'first.weight'", trained_by_a_step(with("1, 3, 2, 4")));
  CHECK(trained_by_a_step(with("1, 3, 2, 5")) == "first.weight onnx::MatMul_6 ");
}

TEST_CASE("a matrix that the older exporter computed trains only where one of PyTorch's layers would have it") {
  const auto product = [](const char* op, const std::string& module, const char* next_module) {
    return from_pytorch(floats("onnx::Weight_7", "2, 2", "1, 2, 3, 4") +
                        node_of(op, {"x", "onnx::Weight_7"}, "h", "name: '" + module + op + "'") +
                        node_of("Sin", {"h"}, "y", message("name: '", next_module, "Sin'")));
  };
  CHECK(trained_by_a_step(product("MatMul", "/linear/", "/")) == "onnx::Weight_7 ");
  for (const OnnxModel& model : {product("MatMul", "/fourier/", "/fourier/"), product("MatMul", "/", "/sine/"),
                                 product("Gemm", "/masked/", "/")})
    CHECK_FAILS("'onnx::Weight_7' may be a buffer or a function of parameters", trained_by_a_step(model));
}

TEST_CASE("only the names that PyTorch's layers use tell a parameter from a buffer") {
  const auto scaled = [](const char* name) {
    return from_pytorch(floats(name, "2", "2, 3") + node_of("Mul", {"x", name}));
  };
  for (const char* name : {"class_weights", "loss.pos_weight", "attention_bias"})
    CHECK_FAILS("may be a parameter or a stored value", trained_by_a_step(scaled(name)));
  for (const char* name : {"norm.weight", "cell.bias_hh", "attention.in_proj_bias"})
    CHECK(trained_by_a_step(scaled(name)) == message(name, " "));
}

TEST_CASE("what may be a stored mean or a learned scalar is not guessed") {
  const std::string centred = floats("mean", "2", "0.3, 0.7") + floats("head.weight", "2, 2", "1, 2, 3, 4") +
                              node_of("Sub", {"x", "mean"}, "c");
  const std::string graph = centred + node_of("MatMul", {"c", "head.weight"});
  for (const OnnxModel& model : {imported(graph), from_pytorch(graph)}) {
    CHECK_FAILS("'mean' may be a parameter or a stored value", trained_by_a_step(model));
    model.parameter("mean").frozen().set(true);
    CHECK(trained_by_a_step(model) == "head.weight ");
  }
  const std::string scaled =
      centred + floats("t", "", "2") + node_of("MatMul", {"c", "head.weight"}, "h") + node_of("Mul", {"h", "t"});
  const OnnxModel backbone = from_pytorch(scaled);
  CHECK_FAILS("each of 'mean', 't' may be", trained_by_a_step(backbone));
  backbone.freeze();
  CHECK(trained_by_a_step(Sequential{backbone, Linear(1)}) == "1.weight 1.bias ");

  CHECK(trained_by_a_step(from_pytorch(scaled, {.trains = {{"mean", false}, {"t", true}}})) == "head.weight t ");
  CHECK(trained_by_a_step(from_pytorch(scaled, {.trains = {{"mean", true}, {"t", false}}})) == "head.weight mean ");
  CHECK_FAILS("names 'maen', which is not in the file", from_pytorch(scaled, {.trains = {{"maen", false}}}));
}
