// When the compiled program disagrees with the reference, the checker names the pass.
#include <cotan/check/reference.hpp>

#include "support.hpp"

namespace {

/// The cause that is found if every program whose plan has `symptom` is wrong.
std::string cause_of(const Var& y, const std::string& symptom) {
  const auto agrees = [&](const CompileOptions& options) {
    return compile(y, options).plan().find(symptom) == std::string::npos;
  };
  const CompileOptions given{.device = {.threads = 1}};
  REQUIRE(!agrees(given));
  return detail_::find_cause(given, agrees).value_or("none");
}

}  // namespace

TEST_CASE("a pass is told apart from those that it needs") {
  const Var dense = exp(tanh(Linear(32)(Graph().input("x", {64, 8}))));
  CHECK(cause_of(dense, "tanh+exp") == "The pass 'fuse' changes the result");
  CHECK(cause_of(dense, "matmul+") == "The pass 'epilogue' changes the result");
  CHECK(cause_of(dense, "pack(") == "The pass 'pack' changes the result");
  CHECK(cause_of(dense, "matmul") == "none");
  const Sequential net{Conv2d(16, {.padding = 1}), ReLU(), Conv2d(16, {.padding = 1}), ReLU(), MaxPool2d(2)};
  CHECK(cause_of(net(Graph().input("x", {128, 16, 32, 32})), " tiles") == "The pass 'tile' changes the result");
}

TEST_CASE("a setting is named if no pass is to blame") {
  const auto on_one_thread = [](const CompileOptions& options) { return options.device.threads == 1; };
  CHECK(detail_::find_cause({.device = {.threads = 2}}, on_one_thread) == "It agrees with .threads = 1");
}

TEST_CASE("no pass is blamed for a result that does not come again") {
  detail_::RealRun run({{exp(Graph().constant(zeros({2})))}, {}}, {});
  CHECK(!detail_::find_divergence(run, {}));
  run.outputs[0] = tensor({2}, {1, 0});
  CHECK(detail_::find_divergence(run, {}).value().text.find("suspect a race") != std::string::npos);
}
