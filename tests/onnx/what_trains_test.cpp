#include <cotan/io/onnx.hpp>

#include "text_models.hpp"

TEST_CASE("where a file does not say what trains, masks and single numbers are state") {
  const auto node = [](const char* op, const char* a, const char* b, const char* y) {
    return message("node { op_type: '", op, "' input: ['", a, "', '", b, "'] output: '", y, "' }");
  };
  const std::string graph =
      floats("w", "2, 1", "1, 0") + floats("bias", "1", "0") + floats("scale", "1", "0.5") +
      floats("causal", "2", "0, -inf") + floats("keep", "2", "1, 0") + floats("gain", "2", "1, 1") +
      node("MatMul", "x", "w", "a") + node("Add", "bias", "a", "b") + node("Mul", "b", "scale", "c") +
      node("Mul", "c", "keep", "d") + node("Mul", "d", "gain", "e") + node("Add", "e", "causal", "y");
  const auto names = [](const Parameters& parameters) {
    std::string list;
    for (const Parameter& parameter : parameters) list += parameter.name() + " ";
    return list;
  };
  const OnnxModel model = imported(graph);
  CHECK(names(model.parameters()) == "bias gain w ");
  CHECK(names(model.state()) == "causal keep scale ");
  CHECK(names(imported(graph, {.train_scalars = true}).parameters()) == "bias gain scale w ");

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

TEST_CASE("tensors that an exporter has merged are named") {
  const std::string norm = floats("one", "1", "1") + floats("zero", "1", "0") + "node { op_type: 'BatchNormalization' ";
  const auto said = [](const std::string& graph) { return warnings_of([&] { imported(graph); }); };
  CHECK(said(norm + "input: ['x', 'one', 'zero', 'zero', 'one'] output: 'y' }").find("apart: one, zero.") !=
        std::string::npos);
  CHECK(said(floats("a", "2", "1, 1") + "node { op_type: 'Identity' input: 'a' output: 'b' } "
                                        "node { op_type: 'Sum' input: ['x', 'a', 'b'] output: 'y' }")
            .find("a (also b)") != std::string::npos);
  CHECK(said(floats("a", "2", "1, 1") + "node { op_type: 'Sum' input: ['x', 'a', 'a'] output: 'y' }").empty());
}
