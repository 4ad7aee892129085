// Exported streams.
#include "harness.hpp"
#include "history_cases.hpp"

TEST_CASE("the ops of a history give in C what their lowerings give") {
  std::vector<Exported> fast;
  std::vector<Exported> plain;
  std::vector<CCall> calls;
  for (std::uint64_t seed = 0; seed < seed_count(60); ++seed) {
    const HistoryCase one(seed, false);
    for (std::uint64_t call = 0; call < 12; ++call) calls.push_back({fast.size(), one.inputs(call)});
    fast.emplace_back(one.outputs);
    plain.emplace_back(HistoryCase(seed, true).outputs);
  }
  const std::vector<CResult> expected = run_in_library(plain, calls);
  const CFiles files(fast);
  for (const std::string& compiler : c_compilers()) {
    const std::vector<CResult> found = files.run(calls, compiler);
    for (std::size_t i = 0; i < calls.size(); ++i) {
      const std::size_t seed = calls[i].function;
      REQUIRE_MESSAGE(agree(found[i], expected[i], seed % 3 == 0 ? 1e-5 : 0), "seed ", seed, " under ", compiler);
    }
  }
}

TEST_CASE("a history in C is written in place, and only by a call that succeeds") {
  const Graph graph(Phase::inference);
  const Parameter history(zeros({1, 10'000, 1}), Role::setting);
  const Var rows = graph.input("rows", {1, 2}, DType::i64);
  const Var now = graph.constant(20'000, DType::i64);
  const Var old = graph.parameter(history);
  const Var block = reshape(cast(rows, DType::f32), {1, 2, 1});
  graph.update(history, apply(detail::Record{}, old, block, now, graph.constant(2, DType::i64)));
  const Var oldest = apply(detail::Recall{2}, block, old, now, graph.constant(0, DType::f32));
  std::vector<Exported> functions;
  functions.emplace_back(Vars{oldest, embedding(graph.constant(tensor({3, 1}, {4, 5, 6})), rows)});
  CHECK(CFiles(functions).number("MODEL_MEMORY_BYTES") < 41'000);
  const auto call = [](double last) { return CCall{0, {tensor({1, 2}, {1, last}, DType::i64)}}; };
  const std::vector<CResult> results = check_against_library(functions, {call(2), call(3), call(0)}, 0);
  CHECK(results[1].status == 1);
  CHECK(results[2].outputs[0] == tensor({1, 2, 1}, {1, 2}));
}
