// Operators at the edges of ONNX's specification, which its own cases do not reach.
#include <cotan/io/onnx.hpp>

#include "text_models.hpp"

namespace {

/// One operator on stored operands. One without a value is left out.
Tensor operator_result(const std::string& op, const std::vector<std::optional<Tensor>>& operands,
                       const std::string& attributes = "") {
  std::string graph;
  std::vector<std::string> names;
  for (const std::optional<Tensor>& operand : operands) {
    names.push_back(operand ? message("v", names.size()) : "");
    if (!operand) continue;
    std::string stored;
    google::protobuf::TextFormat::PrintToString(detail_::to_onnx(*operand), &stored);
    graph += "initializer { name: '" + names.back() + "' " + stored + "}";
  }
  return evaluate(imported(graph + node_of(op, names, "y", attributes), {}, 19)(Graph().constant(zeros({}))));
}

std::string number_attribute(const char* name, double value) {
  return message("attribute { name: '", name, "' type: FLOAT f: ", value, " }");
}

std::string integer_attribute(const char* name, Index value) {
  return message("attribute { name: '", name, "' type: INT i: ", value, " }");
}

std::string text_attribute(const char* name, const char* value) {
  return message("attribute { name: '", name, "' type: STRING s: '", value, "' }");
}

}  // namespace

TEST_CASE("LpNormalization of zeros is zeros") {
  const Tensor x = tensor({2, 2}, {0, 0, 3, -4});
  CHECK(near(operator_result("LpNormalization", {x}), {0, 0, 0.6, -0.8}));
  CHECK(near(operator_result("LpNormalization", {x}, integer_attribute("p", 1)), {0, 0, 3.0 / 7, -4.0 / 7}));
}

TEST_CASE("ThresholdedRelu of NaN is 0, in a recurrence too") {
  CHECK(near(operator_result("ThresholdedRelu", {tensor({3}, {not_a_number, 1, 2})}), {0, 0, 2}));
  CHECK(near(operator_result("RNN", {full({1, 1, 1}, not_a_number), ones({1, 1, 1}), ones({1, 1, 1})},
                             "attribute { name: 'activations' type: STRINGS strings: 'ThresholdedRelu' }"),
             {0}));
}

TEST_CASE("Gemm with a beta of 0 does not read C") {
  CHECK(near(operator_result("Gemm", {full({1, 1}, 2), ones({1, 2}), tensor({2}, {not_a_number, inf})},
                             number_attribute("beta", 0)),
             {2, 2}));
}

TEST_CASE("products of integers are exact") {
  constexpr Index large = (Index{1} << 60) + 1;
  const Tensor a({1, 2}, {large, Index{-3037000499}});
  const Tensor b({2, 2}, std::vector<Index>{3, 16, 1, 3037000499});
  const Tensor product({1, 2}, {3 * large - 3037000499, 16 - Index{3037000499} * 3037000499});  // 2^64 wraps to 0
  CHECK(operator_result("MatMul", {a, b}) == product);
  CHECK(operator_result("Gemm", {a, b}) == product);
  CHECK(operator_result("Einsum", {a, b}, text_attribute("equation", "ij,jk")) == product);
  const Tensor three({1, 1}, {3});
  CHECK(operator_result("Gemm", {three, three, three},
                        number_attribute("alpha", 0.5) + number_attribute("beta", 0.5)) == Tensor({1, 1}, {6}));
  CHECK(operator_result("PRelu", {a, three}) == Tensor({1, 2}, {large, Index{-9111001497}}));
}

TEST_CASE("a scatter of bools adds as or, and multiplies as and") {
  const Tensor data({3}, {true, false, true});
  const auto result = [&](const char* reduction) {
    return operator_result("ScatterElements", {data, Tensor({3}, {0, 1, 2}), Tensor({3}, {false, true, true})},
                           text_attribute("reduction", reduction));
  };
  CHECK(result("add") == Tensor({3}, {true, true, true}));
  CHECK(result("mul") == Tensor({3}, {false, false, true}));
}

TEST_CASE("SequenceAt takes a piece of a split") {
  const auto piece = [](const std::string& lengths, int position, const std::string& more = "") {
    const std::string graph =
        message("initializer { name: 'at' data_type: 7 int64_data: ", position,
                " } initializer { name: 'lengths' data_type: 7 ", lengths.empty() ? "int64_data: 0" : lengths, " }",
                node_of("SplitToSequence", {"x", lengths.empty() ? "" : "lengths"}, "all", more),
                node_of("SequenceAt", {"all", "at"}));
    return evaluate(imported(graph)(Graph().constant(tensor({5}, {1, 2, 3, 4, 5}))));
  };
  CHECK(piece("int64_data: 2", 1) == tensor({2}, {3, 4}));
  CHECK(piece("int64_data: 2", -1) == tensor({1}, {5}));
  CHECK(piece("dims: 2 int64_data: [2, 3]", 1) == tensor({3}, {3, 4, 5}));
  CHECK(piece("", 3) == tensor({1}, {4}));
  CHECK_FAILS("no piece 3 among 3", piece("int64_data: 2", 3));
  CHECK_FAILS("not supported: SplitToSequence", imported(node_of("SplitToSequence", {"x"})));
}

TEST_CASE("Cast to int32 drops the high bits") {
  CHECK(operator_result("Cast", {Tensor({4}, std::vector<Index>{4294967301, 2147483648, -2147483649, -7})},
                        integer_attribute("to", 6)) == Tensor({4}, std::vector<Index>{5, -2147483648, 2147483647, -7}));
}

TEST_CASE("nothing is narrowed on the way to a result of f16") {
  const Tensor large = full({2}, 40000, DType::f16);
  CHECK(operator_result("Mean", {large, large}) == large);
  CHECK(near(operator_result("ReduceLogSum", {large}), {std::log(80000)}, 1e-3));
  CHECK(near(operator_result("LpNormalization", {large}, integer_attribute("p", 1)), {0.5, 0.5}));
  CHECK(near(operator_result("Pow", {full({}, -1, DType::f16), Tensor({}, {2049})}), {-1}));
}

TEST_CASE("Resize scales the part that its roi crops") {
  const std::string crop =
      text_attribute("coordinate_transformation_mode", "tf_crop_and_resize") + text_attribute("mode", "linear");
  const Tensor x = tensor({5}, {0, 3, 6, 9, 12});
  CHECK(near(operator_result("Resize", {x, tensor({2}, {0.25, 0.75}), full({1}, 2)}, crop), {3, 4.5, 6, 7.5, 9}));
  CHECK(near(operator_result("Resize", {x, tensor({2}, {0, 0.5}), full({1}, 1.5)}, crop), {0, 3, 6}));
  CHECK(
      near(operator_result("Resize", {x, tensor({2}, {0, 0.5}), std::nullopt, Tensor({1}, {4})}, crop), {0, 2, 4, 6}));
}

TEST_CASE("hyperbolic functions and their inverses, from tiny to huge") {
  const Tensor x = tensor({11}, {0, 1e-20, -1e-4, 0.5, 1, 1 + 0x1p-20, -3, 89, -89, 3e38, -3e38});
  const std::map<std::string, double (*)(double)> functions{
      {"Sinh", std::sinh}, {"Cosh", std::cosh}, {"Asinh", std::asinh}, {"Acosh", std::acosh}, {"Atanh", std::atanh}};
  for (const auto& [name, function] : functions) {
    const Tensor found = operator_result(name, {x});
    for (Index i = 0; i < x.size(); ++i) {
      const double exact = static_cast<float>(function(x(i)));
      INFO(name, " of ", x(i), " is ", found(i));
      CHECK(
          (found(i) == exact || std::abs(found(i) / exact - 1) < 1e-6 || (std::isnan(exact) && std::isnan(found(i)))));
    }
  }
}

TEST_CASE("DFT pads and cuts its signal, and goes back to a real one") {
  const Tensor x = tensor({1, 3, 1}, {1, 2, 3});
  const std::string one_sided = integer_attribute("onesided", 1);
  const Tensor spectrum = operator_result("DFT", {x, Tensor({}, {4})}, one_sided);
  CHECK(near(spectrum, {6, 0, -2, -2, 2, 0}));
  CHECK(near(operator_result("DFT", {x, Tensor({}, {2})}), {3, 0, -1, 0}));
  CHECK(near(operator_result("DFT", {spectrum}, one_sided + integer_attribute("inverse", 1)), {1, 2, 3, 0}));
  CHECK_FAILS("no one-sided transform", operator_result("DFT", {spectrum}, one_sided));
  CHECK_FAILS("holds the parts of a number", operator_result("DFT", {x}, integer_attribute("axis", 2)));
  CHECK_FAILS("the limit is 2^26", operator_result("DFT", {x, Tensor({}, {Index{1} << 40})}));
}

TEST_CASE("STFT of a complex signal, and the windows") {
  CHECK(near(operator_result("STFT", {tensor({1, 3, 2}, {1, 0, 0, 1, 2, 2}), Tensor({}, {1}), tensor({2}, {1, 2})},
                             integer_attribute("onesided", 0)),
             {1, 2, 1, -2, 4, 5, -4, -3}));
  CHECK(near(operator_result("HannWindow", {Tensor({}, {3})}, integer_attribute("periodic", 0)), {0, 1, 0}));
  CHECK(near(operator_result("HammingWindow", {Tensor({}, {2})}), {4.0 / 46, 1}));
  CHECK(near(operator_result("BlackmanWindow", {Tensor({}, {4})}), {0, 0.34, 1, 0.34}));
  CHECK(near(operator_result("Det", {tensor({2, 2, 2}, {0, 2, 3, 1, 1, 2, 2, 4})}), {-6, 0}));
}

TEST_CASE("Multinomial draws anew in each run, even from stored logits") {
  const OnnxModel model = imported(floats("p", "2, 3", "0, 1.0986123, -inf, -inf, -inf, 5") +
                                   node_of("Multinomial", {"p"}, "y", integer_attribute("sample_size", 2000)));
  Predictor predictor(model, {.whole = true});
  const Tensor draws = predictor(zeros({1}));
  CHECK(near(evaluate(mean(cast(Graph().constant(draws), DType::f32), 1)), {0.75, 2}, 0.04));
  CHECK(predictor(zeros({1})) != draws);
}
