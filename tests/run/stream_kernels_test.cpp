// The kernels that read and write a stream's history.
#include "history_cases.hpp"

TEST_CASE("the kernels of a history give what their lowerings give") {
  const std::vector<Device> devices = all_devices();
  for (std::uint64_t seed = 0; seed < seed_count(300); ++seed) {
    CAPTURE(seed);
    const HistoryCase fast(seed, false);
    const HistoryCase plain(seed, true);
    Program found = compile(fast.outputs, {.device = devices[seed / 3 % devices.size()]});
    Program expected = compile(plain.outputs);
    for (std::uint64_t call = 0; call < 16; ++call) {
      const std::vector<Tensor> inputs = fast.inputs(call);
      for (const auto& [own, program] : {std::pair(&fast, &found), std::pair(&plain, &expected)}) {
        program->set(own->block, inputs[0]);
        program->set(own->count, inputs[1]);
        program->fprop();
      }
      REQUIRE(near(found.value(fast.outputs[0]), expected.value(plain.outputs[0]), seed % 3 == 0 ? 1e-5 : 0));
    }
  }
}

TEST_CASE("a history is written in place, and only by a call that succeeds") {
  const Graph graph(Phase::inference);
  const Parameter history(zeros({1, 10'000, 1}), Role::setting);
  const Var rows = graph.input("rows", {1, 2}, DType::i64);
  const Var table = graph.constant(tensor({3, 1}, {4, 5, 6}));
  const Var now = graph.constant(9'999, DType::i64);
  const Var count = graph.constant(2, DType::i64);
  const Var old = graph.parameter(history);
  const Var block = reshape(cast(rows, DType::f32), {1, 2, 1});
  const Var recorded = apply(detail_::Record{}, old, block, now, count);
  graph.update(history, recorded);
  Program program = compile(embedding(table, rows));
  CHECK(program.arena_bytes() < 1000);
  program.set(rows, tensor({1, 2}, {1, 3}, DType::i64));
  CHECK_FAILS("3", program.fprop());
  CHECK(history.value() == zeros({1, 10'000, 1}));

  const Tensor given = tensor({1, 2}, {1, 2}, DType::i64);
  const Tensor as_an_op = evaluate(recorded, {{rows, given}});
  program.set(rows, given);
  program.fprop();
  CHECK(history.value().at(9'999) == 1);
  CHECK(history.value().at(0) == 2);
  CHECK(history.value() == as_an_op);
}
