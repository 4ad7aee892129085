#include <cotan/io/onnx.hpp>
#include <fstream>

#include "text_models.hpp"

TEST_CASE("batch norm in training mode, and per activation") {
  const std::string parameters =
      floats("g", "1", "1") + floats("b", "1", "0") + floats("m", "1", "0") + floats("v", "1", "1");
  const std::string node =
      "node { op_type: 'BatchNormalization' input: ['x', 'g', 'b', 'm', 'v'] output: 'y' attribute { name: 'momentum' "
      "type: FLOAT f: 0.8 }";
  for (const OnnxModel& model : {imported(parameters + node + "attribute { name: 'training_mode' type: INT i: 1 } }"),
                                 imported(parameters + node + "}", {.train_norms = true})}) {
    CHECK(near(run_layer(model, {tensor({4, 1}, {1, 2, 3, 4})}).y, {-1.341635, -0.447212, 0.447212, 1.341635}));
    CHECK(near(model.parameter("m").value(), {0.5}));
    CHECK(near(model.parameter("v").value(), {1.05}));
    CHECK(near(Predictor(model)(full({1, 1}, 0.5)), {0}));
    const Sequential both{model, BatchNorm()};
    const Dataset data(tensor({2, 1}, {0.5, 2.5}), zeros({2}));
    Predictor{both}(ones({1, 1}));
    CHECK_FAILS("is no BatchNorm layer", recompute_statistics(both, data, {.batch = 1}));
    model.freeze();
    recompute_statistics(both, data);
    CHECK(near(both.parameter("1.running_mean").value(), {0.975895}));
    CHECK(near(run(model, {full({2, 1}, 1.5)}).y, {0.975895, 0.975895}));  // 1 / sqrt(1.05 + epsilon)
  }
  const std::string wide = floats("g", "1, 2", "1, 2") + floats("b", "1, 2", "0, 0") + floats("m", "1, 2", "1, 0") +
                           floats("v", "1, 2", "4, 1");
  CHECK(near(
      run_layer(imported(wide + node + "attribute { name: 'spatial' type: INT i: 0 } }", {}, 7), {full({1, 1, 2}, 3)})
          .y,
      {1, 6}, 1e-5));
}

TEST_CASE("inputs that decide a shape are bound at import") {
  const std::string graph =
      "input { name: 's' type { tensor_type { elem_type: 7 } } } node { op_type: 'Neg' input: 's' output: 't' } node { "
      "op_type: 'Reshape' input: ['x', 't'] output: 'y' }";
  CHECK_FAILS("the input 's' decides a shape", imported(graph));
  CHECK(run_layer(imported(graph, {.values = {{"s", Tensor({2}, {1, -2})}}}), {zeros({6})}).y.shape() == Shape{3, 2});
}

TEST_CASE("a number binds any input that can hold it") {
  const std::string graph =
      "input { name: 'k' type { tensor_type { elem_type: 7 } } }"
      "node { op_type: 'CastLike' input: ['k', 'x'] output: 'f' }" +
      node_of("Mul", {"x", "f"});
  CHECK(Predictor(imported(graph, {.numbers = {{"k", 3}}}))(ones({1})).item() == 3);
  CHECK_FAILS("the input 'k' is i64, and cannot be 0.5", imported(graph, {.numbers = {{"k", 0.5}}}));
  CHECK_FAILS("there is no input 'm', only", imported(graph, {.numbers = {{"m", 1}}}));
}

TEST_CASE("a value for an input replaces its default") {
  for (const char* dims : {"", "1"}) {  // a constant, and state
    const std::string graph = "input { name: 'k' type { tensor_type { elem_type: 1 } } }" + floats("k", dims, "2") +
                              node_of("Mul", {"x", "k"});
    CHECK(Predictor(imported(graph))(ones({1})).item() == 2);
    CHECK(Predictor(imported(graph, {.values = {{"k", full({1}, 3)}}}))(ones({1})).item() == 3);
  }
}

TEST_CASE("bad models get one clear error") {
  CHECK_FAILS(
      "not supported: Foo, Pad with mode mirror, Relu's attribute leak, com.x.Relu, opset 30, the dtype UINT8",
      imported("node { op_type: 'Foo' } node { op_type: 'Relu' domain: 'com.x' } node { op_type: 'Relu' attribute { "
               "name: 'leak' } }"
               "node { op_type: 'Pad' attribute { name: 'mode' s: 'mirror' } } initializer { name: 'w' data_type: 2 }",
               {}, 30));
  CHECK_FAILS(
      "cyclic",
      imported("node { op_type: 'Neg' input: 'z' output: 'y' } node { op_type: 'Neg' input: 'y' output: 'z' }"));
  CHECK_FAILS("nothing makes the output 'y'", imported(""));
  CHECK_FAILS("tensor 'y': its shape [1000000000000] needs", imported(floats("y", "1000000000000", "1")));
  CHECK_FAILS("Add 'y': its input 1 is missing",
              run_layer(imported("node { op_type: 'Add' input: 'x' output: 'y' }"), {zeros({1})}));
  const std::string whole = model_of(floats("y", "1", "1"));
  CHECK_FAILS("cut short", OnnxModel(ScratchFile(whole.substr(0, whole.size() / 2)).path()));
}

TEST_CASE("external weights come from the model's own folder alone") {
  const ScratchFile weights(std::string("skip\0\0\xc0\x3f", 8));
  const auto at = [](const std::string& location) {
    return imported(
        "initializer { name: 'y' data_type: 1 dims: 1 data_location: EXTERNAL external_data { key: 'offset' value: '4' "
        "} external_data { key: 'location' value: '" +
        location + "' } }");
  };
  CHECK(Predictor(at(weights.path().filename()))(zeros({1})).item() == 1.5);
  CHECK_FAILS("outside the model's folder", at("../beside"));
  CHECK_FAILS("outside the model's folder", at("/beside"));
  CHECK_FAILS("missing: cannot open it", at("missing"));
}

#ifndef _WIN32  // where making a link needs a privilege
TEST_CASE("a model and its data may both be links into one folder") {
  namespace fs = std::filesystem;
  const ScratchFolder cache;
  const fs::path snapshot = cache.path() / "snapshots";
  for (const char* folder : {"blobs", "snapshots", "other"}) fs::create_directory(cache.path() / folder);
  for (const char* file : {"blobs/data", "other/data"})
    std::ofstream(cache.path() / file) << std::string("\0\0\xc0\x3f", 4);
  fs::create_symlink("../blobs/model", snapshot / "model.onnx");
  fs::create_symlink("../blobs/data", snapshot / "model.data");
  fs::create_symlink("../other/data", snapshot / "other.data");
  const auto at = [&](const std::string& location) {
    std::ofstream(cache.path() / "blobs/model") << model_of(
        "initializer { name: 'y' data_type: 1 dims: 1 data_location: EXTERNAL external_data { key: 'location' value: "
        "'" +
        location + "' } }");
    return OnnxModel(snapshot / "model.onnx");
  };
  CHECK(Predictor(at("model.data"))(zeros({1})).item() == 1.5);
  CHECK_FAILS("outside the model's folder", at("other.data"));
  CHECK_FAILS("outside the model's folder", at("../blobs/data"));
  CHECK_FAILS("outside the model's folder", at(cache.path() / "blobs/data"));
}
#endif

TEST_CASE("an argument that is a constant still has a gradient") {
  const Var x = Graph().constant(tensor({3}, {1, 2, 3}));
  const OnnxModel model = imported(
      "node { op_type: 'Identity' input: 'x' output: 'z' } node { op_type: 'Mul' input: ['z', 'x'] output: 'y' }");
  CHECK(near(evaluate(gradient(model(x), x)), {2, 4, 6}));
}

TEST_CASE("integer arithmetic is exact") {
  using Integers = std::vector<Index>;
  const auto result = [](const std::string& op, const std::vector<Integers>& operands, const std::string& more = "") {
    std::string graph;
    std::string names;
    for (std::size_t i = 0; i < operands.size(); ++i) {
      graph += message("initializer { name: 'v", i, "' data_type: 7 dims: ", operands[i].size());
      for (const Index value : operands[i]) graph += message(" int64_data: ", value);
      graph += "}";
      names += message(" input: 'v", i, "'");
    }
    const OnnxModel model = imported(graph + message("node { op_type: '", op, "'", names, " output: 'y' ", more, "}"));
    return evaluate(model(Graph().constant(zeros({})))).to_vector<Index>();
  };
  constexpr Index large = (Index{1} << 60) + 1;
  constexpr Index most = std::numeric_limits<Index>::max();
  Integers edges{most, -most, most - 1, large, -large, 1, -2, 3, -7};
  for (int bits = 2; bits < 63; bits += 3) edges.push_back(static_cast<Index>(Stream(1).bits(bits)) >> (63 - bits) | 1);
  Integers a{-most - 1, -most - 1, 5, 0};
  Integers b{3, -most - 1, -most - 1, -4};
  for (const Index first : edges) {
    for (const Index second : edges) {
      for (const Index dividend : {first, first / second * second, first / second * second - (first > 0 ? 1 : -1)}) {
        a.push_back(dividend);
        b.push_back(second);
      }
    }
  }
  Integers quotients(a.size());
  std::ranges::transform(a, b, quotients.begin(), std::divides());
  CHECK(result("Div", {a, b}) == quotients);
  CHECK_FAILS("divided by zero", result("Div", {{1}, {0}}));

  CHECK(result("Pow", {{3, -3, -1, -1, 2, 0, 1}, {39, 39, large, -4, -1, 0, -9}}) ==
        Integers{4052555153018976267, -4052555153018976267, -1, 1, 0, 1, 1});
  CHECK(result("Mod", {{large, -7, 7, -6}, {10, 3, -3, 3}}) == Integers{7, 2, -2, 0});
  CHECK(result("Mod", {{-7, 7}, {3, -3}}, "attribute { name: 'fmod' type: INT i: 1 }") == Integers{-1, 1});
  CHECK(result("Abs", {{-large}}) == Integers{large});
  CHECK(result("Relu", {{large, -1}}) == Integers{large, 0});
  CHECK(result("ReduceSum", {{large, large, -3}}) == Integers{2 * large - 3});
  CHECK(result("ReduceMean", {{large, large + 2}}) == Integers{large + 1});
  CHECK(result("ReduceMax", {{large, large + 1, -most}}) == Integers{large + 1});
  CHECK(result("ReduceMax", {{most - 1, most - 2}}) == Integers{most - 1});
  CHECK(result("ReduceMin", {{large + 1, large, most}}) == Integers{large});
  CHECK(result("Range", {{large}, {large - 5}, {-2}}) == Integers{large, large - 2, large - 4});
  CHECK(result("Pad", {{1}, {1, 0}, {large}}) == Integers{large, 1});
}

namespace {

std::string branch(const char* name, const std::string& nodes) {
  return message("attribute { name: '", name, "' type: GRAPH g { ", nodes, " output { name: 'r' } } }");
}

std::string if_node(const std::string& yes, const std::string& no, const char* output = "y") {
  return message("node { op_type: 'If' input: 'c' output: '", output, "' ", branch("then_branch", yes),
                 branch("else_branch", no), "}");
}

const std::string flag = "input { name: 'c' type { tensor_type { elem_type: 9 } } }";
const std::string root_of_x = "node { op_type: 'Sqrt' input: 'x' output: 'r' }";

}  // namespace

TEST_CASE("the branch of an If that is not taken passes no gradient, and changes no state") {
  const std::string scaled = "node { op_type: 'Mul' input: ['x', 'w'] output: 'r' }";
  const OnnxModel model = imported(flag + floats("w", "2", "2, 3") + if_node(root_of_x, scaled));
  const auto results = [&](double taken, const std::vector<double>& x) {
    return run_layer(model, {tensor({2}, x), full({}, taken, DType::boolean)}, ones({2}));
  };
  CHECK(near(results(0, {-1, 0}), {tensor({2}, {-2, 0}), {tensor({2}, {2, 3}), tensor({2}, {-1, 0})}}, 1e-6));
  CHECK(near(results(1, {4, 1}), {tensor({2}, {2, 1}), {tensor({2}, {0.25, 0.5}), zeros({2})}}, 1e-6));

  const std::string norm = "node { op_type: 'BatchNormalization' input: ['x', 'g', 'b', 'm', 'v'] output: 'r' }";
  const OnnxModel tracking = imported(flag + floats("g", "1", "2") + floats("b", "1", "3") + floats("m", "1", "0") +
                                          floats("v", "1", "1") + if_node(norm, root_of_x),
                                      {.train_norms = true});
  for (const double taken : {0, 1}) {
    run_layer(tracking, {tensor({2, 1}, {9, 11}), full({}, taken, DType::boolean)});
    CHECK(near(tracking.parameter("m").value(), {taken}));
  }
}

TEST_CASE("branches of different shapes need a known condition") {
  const std::string graph = flag + if_node(root_of_x, "node { op_type: 'ReduceSum' input: 'x' output: 'r' }");
  CHECK_FAILS("its branches give (f32[2]) and (f32[1])",
              run_layer(imported(graph), {ones({2}), ones({}, DType::boolean)}));
  CHECK(near(run_layer(imported(graph, {.values = {{"c", zeros({}, DType::boolean)}}}), {ones({2})}).y, {2}));
}

TEST_CASE("subgraphs are checked like the model, and nest 16 deep") {
  CHECK_FAILS("not supported: Foo, Loop",
              imported(flag + if_node("node { op_type: 'Foo' output: 'r' }", "node { op_type: 'Loop' }")));
  CHECK_FAILS("uses 'y', which nothing before it makes",
              imported(flag + if_node(root_of_x, "node { op_type: 'Neg' input: 'y' output: 'r' }")));
  std::string inner = root_of_x;
  for (int depth = 1; depth < 16; ++depth) inner = if_node(inner, root_of_x, "r");
  CHECK(near(run_layer(imported(flag + if_node(inner, root_of_x)), {full({1}, 9), ones({}, DType::boolean)}).y, {3}));
  CHECK_FAILS("nested more than 16 deep", imported(flag + if_node(if_node(inner, root_of_x, "r"), root_of_x)));
}

TEST_CASE("a few bytes cannot ask for a huge list of positions") {
  const std::string huge = floats("s", "1", "1e12");
  CHECK_FAILS("cannot go from 2 to",
              run_layer(imported(huge + "node { op_type: 'Resize' input: ['x', '', 's'] output: 'y' }"), {ones({2})}));
  CHECK_FAILS("the limit is 2^26",
              run_layer(imported(huge + "node { op_type: 'OneHot' input: ['x', 's', 'x'] output: 'y' }"), {ones({2})}));
}

TEST_CASE("the remainder of floats is exact, and has both gradients") {
  const OnnxModel model =
      imported(floats("d", "3", "3, -0.75, 2") +
               "node { op_type: 'Mod' input: ['x', 'd'] output: 'y' attribute { name: 'fmod' type: INT i: 1 } }");
  CHECK(near(run_layer(model, {tensor({3}, {0x1p100, 2, -5})}).y, {1, 0.5, -1}));
  CHECK(check_gradients(model, {tensor({3}, {7.5, 2, -5})}));
}
