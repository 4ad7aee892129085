// Programs that share the results of their prologues.
#include <future>

#include "support.hpp"

namespace {

/// Copies of its input, which depend on parameters alone. It notes each run, and fails while it is told to.
struct Prepared {
  struct Log {
    std::atomic<int> runs = 0;
    std::atomic<bool> fails = false;
  };
  std::shared_ptr<Log> log;
  int outputs = 1;

  Types setup(const Types& inputs) const {
    Types all(outputs, inputs[0]);
    return all;
  }
  bool operator==(const Prepared&) const = default;
  void fprop(Forward<float> call) const {
    ++log->runs;
    for (int i = 0; i < outputs; ++i) {
      std::ranges::fill(call.y(i), -1.0F);  // which no program may see
      require(!log->fails, "told to fail");
      std::this_thread::yield();
      std::ranges::copy(call.x(), call.y(i).begin());
    }
  }
};

struct AddsPrepared {
  Parameter weight;
  std::shared_ptr<Prepared::Log> log;

  void members(Members& list) { list("weight", weight); }
  Var forward(Var x) const { return x + apply(Prepared{log}, x.graph().parameter(weight)); }
};

/// The identity on its second input, which notes where that is.
struct Located {
  const void** address;

  static Types setup(const Types& inputs) { return {inputs[1]}; }
  void fprop(Forward<float> call) const {
    *address = call.x(1).data();
    std::ranges::copy(call.x(1), call.y().begin());
  }
};

/// A program that gives `prepare(graph)`, which it keeps from run to run.
struct Keeper {
  explicit Keeper(const std::function<Var(const Graph&)>& prepare, const CompileOptions& options = {})
      : y(apply(Located{&address}, x, prepare(x.graph()))), program(compile(y, options)) {
    program.set(x, zeros({1}));
  }

  Tensor operator()() {
    program.fprop();
    return program.value(y);
  }

  const void* address = nullptr;
  Var x = Graph().input("x", {1});
  Var y;
  Program program;
};

}  // namespace

TEST_CASE("programs on equal devices keep one copy of what they prepare, until the last of them goes") {
  const Parameter weight(ones({64}));
  auto log = std::make_shared<Prepared::Log>();
  const auto prepare = [&](const Graph& graph) { return apply(Prepared{log}, graph.parameter(weight) * 2); };
  {
    const CompileOptions one_thread{.device = {.threads = 1}};
    std::optional<Keeper> first(std::in_place, prepare, one_thread);
    Keeper second(prepare, one_thread);
    CHECK((*first)() == full({64}, 2));
    CHECK(second() == full({64}, 2));
    CHECK(first->address == second.address);
    CHECK(log->runs == 1);
    first.reset();
    weight.set(full({64}, 3));
    CHECK(second() == full({64}, 6));

    for (const CompileOptions& other : {CompileOptions{.device = {.threads = 1, .flush_denormals = false}},
                                        CompileOptions{.device = {.threads = 1}, .debug = {.guard_nan = true}}}) {
      Keeper apart(prepare, other);
      CHECK(apart() == full({64}, 6));
      CHECK(apart.address != second.address);
    }
  }
  CHECK(log.use_count() == 1);
}

TEST_CASE("two predictors prepare their model once after each change") {
  const Parameter weight(ones({4}));
  const auto log = std::make_shared<Prepared::Log>();
  const Layer net = AddsPrepared{weight, log};
  Predictor first(net, {.device = {.threads = 1}});
  Predictor second(net, {.device = {.threads = 1}});
  const View<float> elements = weight.edit<float>();
  for (const int value : {1, 2, 3}) {
    std::ranges::fill(elements, static_cast<float>(value));
    CHECK(first(zeros({1, 4})) == full({1, 4}, value));
    CHECK(second(zeros({3, 4})) == full({3, 4}, value));
    CHECK(log->runs == value);
  }
}

TEST_CASE("a program that fails to prepare leaves nothing behind for another") {
  const Parameter weight(ones({4}));
  const auto log = std::make_shared<Prepared::Log>();
  const auto prepare = [&](const Graph& graph) { return apply(Prepared{log}, graph.parameter(weight)); };
  Keeper first(prepare);
  Keeper second(prepare);
  const View<float> elements = weight.edit<float>();
  CHECK(first() == ones({4}));
  elements[0] = 2;
  log->fails = true;
  CHECK_FAILS("told to fail", second());
  elements[0] = 1;
  log->fails = false;
  CHECK(first() == ones({4}));
}

TEST_CASE("a result does not change when another program prepares the same again") {
  const Parameter weight(ones({4}));
  const auto doubled = [&] { return Graph().parameter(weight) * 2; };
  const std::array results{doubled(), doubled()};
  std::array programs{compile(results[0]), compile(results[1])};
  programs[0].fprop();
  weight.set(zeros({4}));
  programs[1].fprop();
  CHECK(programs[0].value(results[0]) == full({4}, 2));
  CHECK(programs[1].value(results[1]) == zeros({4}));
}

TEST_CASE("bprop refuses what another program has prepared from an edit that was undone") {
  const Parameter weight(ones({4}));
  const auto log = std::make_shared<Prepared::Log>();
  const auto prepare = [&](const Graph& graph) { return apply(Prepared{log}, graph.parameter(weight)); };
  const Var x = Graph().input("x", {4});
  Program program = compile(x * prepare(x.graph()), {.wrt = x});
  Keeper other(prepare);
  const View<float> elements = weight.edit<float>();
  program.set(x, ones({4}));
  program.fprop();
  elements[0] = 2;
  other();
  elements[0] = 1;
  CHECK_FAILS("a parameter was written after fprop", program.bprop());
}

TEST_CASE("threads that prepare one model while it changes each see a whole result") {
  const Parameters counts{Parameter(zeros({512})), Parameter(zeros({512}))};
  const auto log = std::make_shared<Prepared::Log>();
  std::atomic<bool> done = false;
  std::atomic<int> runs = 0;
  const auto count_torn = [&] {
    Index torn = 0;
    while (!done) {
      // It has steps of one output, a step of two, and a buffer that several steps write.
      const Graph graph;
      const Var x = graph.input("x", {1});
      const Var first = graph.parameter(counts[0]);
      const Var second = graph.parameter(counts[1]);
      const Vars pair = apply_all(Prepared{log, 2}, {first});
      const Var sum = x + apply(Prepared{log}, pair[0] + second);
      const Var joined = x + concatenate({abs(first), abs(second)}, 0);
      const Var error =
          max(abs(sum - (x + pair[1]) - second)) + max(abs(joined - concatenate({x + first, x + second}, 0)));
      Program program = compile(error, {.device = {.threads = 1}});
      program.set(x, zeros({1}));
      for (int i = 0; i < 200; ++i, ++runs) {
        program.fprop();
        torn += program.value(error).item() == 0 ? 0 : 1;
      }
    }
    return torn;
  };
  std::array<std::future<Index>, 3> readers;
  for (std::future<Index>& reader : readers) reader = std::async(std::launch::async, count_torn);
  for (int step = 1; step <= 300; ++step) {
    counts[step % 2].set(full({512}, step));
    for (const int seen = runs;
         runs == seen && readers[0].wait_for(std::chrono::seconds(0)) != std::future_status::ready;)
      std::this_thread::yield();
  }
  done = true;
  for (std::future<Index>& reader : readers) CHECK(reader.get() == 0);
}
