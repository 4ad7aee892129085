#include "support.hpp"

TEST_CASE("the NaN guard names the op and the line, and passes a choice that avoids a singularity") {
  const auto singular = [](const Var& x) { return square(sqrt(x)); };
  const std::string place = message("debug_test.cpp:", __LINE__ - 1, ": ");
  const auto safe = [](const Var& x) { return where(x > 0, log(x), 2 * x); };
  const CompileOptions guarded{.debug = {.guard_nan = true}};
  CHECK_FAILS(place + "gradient of sqrt: divide(f32[2], f32[2]): gave NaN at [1]",
              run(singular, {tensor({2}, {1, 0})}, guarded));
  CHECK_FAILS(place + "sqrt(f32[]): gave NaN", run(singular, {full({}, -1)}, guarded));
  CHECK_FAILS("was given NaN", run(singular, {full({}, not_a_number)}, guarded));
  CHECK(near(run(safe, {tensor({2}, {1, 0})}, guarded, ones({2})).gradients[0], {1, 2}));
}

TEST_CASE("the NaN guard does not blame a sound program for what its arena held before") {
  const Graph graph;
  const Var x = graph.input("x", {4, 8});
  const Var w = graph.input("w", {8, 65});
  const Var k = graph.input("k", {4096}, DType::i64);
  const Var s = sum(cast(-k, DType::f32));  // leaves -1 behind, whose bytes are NaN as f32
  const Var y = matmul(x * s, w) + matmul(x + s, w) + matmul(x - s, w);
  const Feed feed{{x, ones({4, 8})}, {w, ones({8, 65})}, {k, ones({4096}, DType::i64)}};
  CHECK(evaluate_all(y, feed, {.debug = {.guard_nan = true}})[0] == full({4, 65}, 8 * (2 - 4096)));
}

TEST_CASE("print shows a value and its gradient in every run") {
  std::ostringstream stream;
  run([&](const Var& x) { return 3 * print(x + 1, "h", {.gradient = true, .stream = &stream}); }, {tensor({2}, {1, 2})},
      {}, ones({2}));
  CHECK(stream.str() == "h: f32[2] {2, 3}\ngradient of h: f32[2] {3, 3}\n");
}

TEST_CASE("a profile counts each op's calls") {
  const Var x = Graph().input("x", {4});
  Program program = compile(matmul(exp(x), x), {.debug = {.profile = true}});
  program.set(x, ones({4}));
  for (int i = 0; i < 3; ++i) program.fprop();
  const Profile profile = program.profile();
  REQUIRE(profile.size() == 2);
  CHECK(profile[0].seconds >= profile[1].seconds);
  CHECK(profile[1].calls == 3);
  CHECK(message(profile).find("exp(f32[4])") != std::string::npos);
  CHECK_FAILS("compiled without", compile(x).profile());
}

TEST_CASE("a graph as Graphviz, before and after rewrites, with names as text") {
  const Var x = Graph().input("a\"\\N&lt;", {2, 3});
  const Var y = matmul(transpose(x), x);
  const std::string before = to_dot(y);
  CHECK(before.find(R"(n0 [label="input 'a\"\\N&amp;lt;'\nf32[2,3]\ndebug_test.cpp:)") != std::string::npos);
  CHECK(before.find("n1 -> n2;\n  n0 -> n2;") != std::string::npos);
  CHECK(before.find("transpose") != std::string::npos);
  CHECK(to_dot(rewrite(y)).find("transpose") == std::string::npos);
}
