#include "support.hpp"

namespace {

/// What `scan` means, as a C++ loop.
Scanned by_hand(const ScanBody& body, Vars carried, const Vars& inputs, const ScanOptions& options) {
  const Index length = options.length ? *options.length : inputs[0].size(options.axis);
  std::vector<Vars> steps;
  for (Index count = 0; count < length; ++count) {
    const Index time = options.reverse ? length - 1 - count : count;
    Vars slices;
    for (const Var& x : inputs) slices.push_back(select(x, options.axis, time));
    const Scanned step = body(carried, slices);
    carried = step.carried;
    steps.resize(step.outputs.size(), Vars(length));
    for (std::size_t i = 0; i < steps.size(); ++i) steps[i][time] = step.outputs[i];
  }
  Scanned result{carried};
  for (const Vars& pieces : steps) result.outputs.push_back(stack(pieces, options.axis));
  return result;
}

using Looper = std::function<Scanned(const ScanBody&, const Vars&, const Vars&, const ScanOptions&)>;
const Looper by_scan = [](const auto&... arguments) { return scan(arguments...); };

Var all_of(const Scanned& result) {
  Vars flat;
  for (const Vars* list : {&result.carried, &result.outputs}) {
    for (const Var& var : *list) flat.push_back(reshape(var, {var.size()}));
  }
  return concatenate(flat, 0);
}

/// A body of random ops on values of [rows, width]. It takes x[rows, length, width], h, c, a matrix and a vector.
Function random_loop(std::uint64_t seed, const Looper& loop, const ScanOptions& options) {
  return [=](const Vars& v) -> Vars {
    const Var scaled = v[3] * 0.3;  // a captured value that depends on another
    const auto body = [&](const Vars& carried, const Vars& slices) {
      Dice dice(seed);
      Vars pool{carried[0], carried[1], slices[0], v[1]};
      const auto any = [&] { return dice.pick(pool); };
      for (Index count = 3 + dice.roll(8); count > 0; --count) {
        const Var a = any();
        const Var b = any();
        const std::vector<std::function<Var()>> kinds{[&] { return tanh(a + b); },
                                                      [&] { return sigmoid(a) * b; },
                                                      [&] { return tanh(linear(a, v[3], v[4])); },
                                                      [&] { return sin(matmul(a, scaled)); },
                                                      [&] { return a * cos(v[4]); },
                                                      [&] { return stop_gradient(a) - b * 0.5; },
                                                      [&] { return where(a > b, b, a * 0.5); },
                                                      [&] {
                                                        return concatenate({slice(a, 1, {1}), slice(b, 1, {0, 1})}, 1);
                                                      },
                                                      [&] { return dice.roll(2) == 0 ? softmax(a) : a - mean(b, {0}); },
                                                      [&] {
                                                        const auto inner = [&](const Vars& own, const Vars&) {
                                                          return Scanned{{tanh(linear(own[0], scaled) + b)}};
                                                        };
                                                        return loop(inner, {a}, {}, {.length = 3}).carried[0];
                                                      }};
        pool.push_back(dice.pick(kinds)());
      }
      const Var first = pool.back();
      const Var second = any();
      const Var third = any();
      return Scanned{{first, second}, {third, any()}};
    };
    return {all_of(loop(body, {v[1], v[2]}, {v[0]}, options))};
  };
}

std::vector<Tensor> loop_inputs(Index rows, Index length, Index width, DType dtype) {
  return {randn({rows, length, width}, 1, dtype), randn({rows, width}, 2, dtype), randn({rows, width}, 3, dtype),
          generate({dtype, {width, width}}, [=](Index i) { return Stream(4).normal(i) / std::sqrt(width); }),
          randn({width}, 5, dtype)};
}

struct Cell {
  Layer from_input = Linear(32);
  Layer from_state = Linear(32);

  Var run(const Var& x, bool recompute = false) const {
    const auto body = [&](const Vars& carried, const Vars& slices) {
      const Var h = tanh(from_input(slices[0]) + from_state(carried[0]));
      return Scanned{{h}};
    };
    return scan(body, {x.graph().constant(zeros({x.size(1), 32}))}, {x}, {.recompute = recompute}).carried[0];
  }
  Program compiled(Index length, bool recompute = false, CompileOptions options = {}) const {
    const Var y = run(Graph().input("x", {length, 16, 1}), recompute);
    options.wrt = {from_input.parameters(), from_state.parameters()};
    return compile(y, options);
  }
};

struct WrongCube {
  static Types setup(const Types& inputs) { return inputs; }
  template <class T>
  void fprop(const Forward<T>& call) const {
    std::ranges::transform(call.x(), call.y().begin(), [](T x) { return x * x * x; });
  }
  static Vars bprop(const Adjoint& g) { return {2 * square(g.x()) * g.dy()}; }
};

}  // namespace

TEST_CASE("a scan gives the sums so far, in either direction and along any axis") {
  const Graph graph;
  const Var x = graph.constant(tensor({2, 3}, {1, 2, 3, 4, 5, 6}));
  const auto sums = [&](const ScanOptions& options, Index size) {
    const auto body = [](const Vars& total, const Vars& term) {
      return Scanned{{total[0] + term[0]}, {total[0] + term[0]}};
    };
    return evaluate(all_of(scan(body, {graph.constant(zeros({size}))}, {x}, options)));
  };
  CHECK(near(sums({}, 3), {5, 7, 9, 1, 2, 3, 5, 7, 9}));
  CHECK(near(sums({.axis = -1}, 2), {6, 15, 1, 3, 6, 4, 9, 15}));
  CHECK(near(sums({.axis = 1, .reverse = true}, 2), {6, 15, 6, 5, 3, 15, 11, 6}));
}

TEST_CASE("random loops give the values and the gradients of their unrolled forms") {
  int split_batches = 0;
  for (std::uint64_t seed = 0; seed < seed_count(60); ++seed) {
    Dice dice(seed + 1000);
    const ScanOptions options{.axis = 1, .reverse = dice.roll(2) == 0, .recompute = dice.roll(3) == 0};
    const bool large = seed % 3 == 0;
    const Index rows = large ? 13 + dice.roll(12) : 1 + dice.roll(5);
    const Index length = 1 + dice.roll(11);
    const std::vector<Tensor> inputs = loop_inputs(rows, length, large ? 64 : 2 + dice.roll(16), DType::f64);
    const CompileOptions plain{.unreached = Unreached::zeros, .rewrites = {.built_in = false}};
    const CompileOptions usual{.unreached = Unreached::zeros,
                               .device = large ? Device{.threads = 3} : dice.pick(all_devices())};
    INFO(seed, " ", describe(usual.device));
    const Results expected = run_function(random_loop(seed, by_hand, options), inputs, plain);
    CHECK(near(run_function(random_loop(seed, by_scan, options), inputs, usual), expected, 1e-9));
    CHECK(near(run_function(random_loop(seed, by_scan, options), inputs, plain), expected, 1e-9));

    const Graph graph;
    Vars vars;
    for (const Tensor& input : inputs) vars.push_back(graph.input("x", input.shape(), input.dtype()));
    const Program program = compile(random_loop(seed, by_scan, options)(vars), {.device = usual.device});
    if (const std::string plan = program.plan(); plan.find(" steps", plan.find(" tiles: ")) != std::string::npos)
      ++split_batches;
  }
  if (!testing_gpu()) CHECK(split_batches > 0);
}

TEST_CASE("loops have second and third derivatives") {
  for (std::uint64_t seed = 0; seed < seed_count(12); ++seed) {
    INFO(seed);
    const ScanOptions options{.axis = 1, .reverse = seed % 2 == 0, .recompute = seed % 3 == 0};
    const auto second = [&](const Looper& loop) -> Function {
      return [=](const Vars& v) {
        Var y = random_loop(seed, loop, options)(v)[0];
        for (int order = 0; order < 2; ++order) y = all_of({gradients(sin(y), v, {.unreached = Unreached::zeros})});
        return Vars{y};
      };
    };
    const std::vector<Tensor> inputs = loop_inputs(2, 5, 3, DType::f64);
    const CompileOptions zeros{.unreached = Unreached::zeros};
    CHECK(near(run_function(second(by_scan), inputs, zeros), run_function(second(by_hand), inputs, zeros), 1e-7));
  }
}

TEST_CASE("bodies with tables, integers, 16-bit floats, inner gradients and eight axes") {
  const auto agree = [](const auto& function, const std::vector<Tensor>& inputs, double tolerance) {
    const auto with = [&](const Looper& loop) -> Function {
      return [=](const Vars& v) { return Vars{function(loop, v)}; };
    };
    return near(run_function(with(by_scan), inputs), run_function(with(by_hand), inputs), tolerance);
  };
  const auto greedy = [](const Looper& loop, const Vars& v) {
    const auto body = [&](const Vars& last, const Vars& given) {
      const Var scores = embedding(v[0], last[0]) + embedding(v[0], given[0]);
      return Scanned{{argmax(scores, {1})}, {scores}};
    };
    return loop(body, {select(v[1], 0, 0)}, {v[1]}, {}).outputs[0];
  };
  CHECK(agree(greedy, {randn({9, 9}, 1), rand_integers({6, 2}, 9, 2)}, 1e-6));

  const auto leapfrog = [](const Looper& loop, const Vars& v) {
    const auto body = [&](const Vars& s, const Vars&) {
      const Var p = s[1] - 0.1 * gradient(v[1] * cos(s[0]), s[0]);
      return Scanned{{s[0] + 0.1 * p, p}};
    };
    return all_of(loop(body, {v[0], full_like(v[0], 0)}, {}, {.length = 6}));
  };
  CHECK(agree(leapfrog, {randn({4}, 1), randn({4}, 2)}, 1e-6));
  CHECK(agree(leapfrog, {randn({4}, 1, DType::f16), randn({4}, 2, DType::f16)}, 1e-2));

  const auto deep = [](const Looper& loop, const Vars& v) {
    const auto body = [&](const Vars& s, const Vars&) { return Scanned{{sin(s[0] * v[0])}}; };
    return loop(body, {v[0]}, {}, {.length = 3}).carried[0];
  };
  CHECK(agree(deep, {randn({2, 1, 1, 1, 1, 1, 1, 3}, 1)}, 1e-6));
}

TEST_CASE("state is updated once a step, in order, and dropout draws afresh") {
  const Tensor x = randn({7, 6, 4}, 1);
  for (const ScanOptions& options : {ScanOptions{}, {.reverse = true}, {.recompute = true}}) {
    const auto train = [&](const Looper& loop) {
      const Sequential cell{Linear(4), BatchNorm(), Dropout(0.5)};
      const auto body = [&](const Vars& h, const Vars& slices) {
        const Var y = cell(h[0] + slices[0]);
        return Scanned{{y}, {y}};
      };
      const auto twice = [&](const Var& input) {
        const Var h = cell(select(input, 0, 0));
        return cell(loop(body, {h}, {input}, options).carried[0]);
      };
      const Results results = run_function(as_function(twice), {x}, {}, {}, Phase::train, &cell);
      std::vector<Tensor> state;
      for (const Parameter& parameter : cell.everything()) state.push_back(parameter.value());
      return std::pair(results, state);
    };
    const auto [found, state] = train(by_scan);
    const auto [expected, expected_state] = train(by_hand);
    CHECK(near(found, expected, 1e-3));
    for (std::size_t i = 0; i < state.size(); ++i) CHECK(near(state[i], expected_state[i], 1e-5));
  }
}

TEST_CASE("a value of some state that was read before a loop stays fixed in it") {
  const Parameter counter(full({}, 10), Role::state);
  const Graph graph;
  const Var before = graph.parameter(counter);
  const auto outer = [&](const Vars& unused, const Vars&) {
    const auto inner = [&](const Vars& same, const Vars&) {
      graph.update(counter, graph.parameter(counter) + 1);
      return Scanned{same, {graph.parameter(counter) - before}};
    };
    const Var counts = scan(inner, unused, {}, {.length = 2}).outputs[0];
    graph.update(counter, graph.parameter(counter) + 10);
    return Scanned{unused, {counts}};
  };
  const Var y = scan(outer, {before}, {}, {.length = 2}).outputs[0];
  Program program = compile(y);
  program.fprop();
  CHECK(near(program.value(y), {1, 2, 13, 14}));
  CHECK(counter.value().item() == 34);
}

TEST_CASE("the size of a program does not grow with the length") {
  const Cell cell;
  const auto lines = [&](Index length, const CompileOptions& options) {
    return std::ranges::count(cell.compiled(length, false, options).plan(), '\n');
  };
  const CompileOptions untiled{.rewrites = {.skip = {"tile"}}};
  CHECK(lines(10'000, untiled) == lines(100, untiled));
  // On some counts of threads the loop is in tiles, which have a body for each of up to two sizes.
  for (const int threads : {1, 3, 16}) CHECK(lines(10'000, {.device = {.threads = threads}}) < 3 * lines(100, untiled));

  const std::string plan = cell.compiled(100, false, {.device = {.threads = 1}}).plan();
  INFO(plan);
  std::istringstream text(plan);
  int products_inside = 0;
  for (std::string line; std::getline(text, line);)
    products_inside += line.starts_with("    ") && line.find("= matmul") != std::string::npos ? 1 : 0;
  CHECK(products_inside == 2);  // one each way. The input's product and both weight gradients have moved out.
}

TEST_CASE("with recompute, memory grows with the square root of the length") {
  const Cell cell;
  const auto beyond_input = [&](Index length, bool recompute) {
    return cell.compiled(length, recompute).arena_bytes() - length * 16 * 4;
  };
  CHECK(beyond_input(10'000, true) < 11 * beyond_input(100, true));
  CHECK(beyond_input(10'000, true) < beyond_input(10'000, false) / 30);
}

TEST_CASE("the checker works through a loop, and names the op inside") {
  const std::vector<Tensor> inputs{randn({4, 3}, 1), randn({3}, 2)};
  const auto looped = [](const std::function<Var(const Var&)>& cube) {
    return [=](const Var& x, const Var& h) {
      const auto body = [&](const Vars& s, const Vars& slices) { return Scanned{{sin(cube(s[0]) + slices[0])}}; };
      return scan(body, {h}, {x}).carried[0];
    };
  };
  CHECK(check_gradients(looped([](const Var& x) { return x * x * x; }), inputs, {.second_order = true}));
  const GradientReport report = check_gradients(looped([](const Var& x) { return apply(WrongCube{}, x); }), inputs);
  CHECK(report.verdict == Verdict::wrong_gradient);
  REQUIRE(report.culprits.size() == 1);
  CHECK(report.culprits[0].starts_with(message("scan_test.cpp:", __LINE__ - 3, ": WrongCube")));
}

TEST_CASE("mistakes with a scan are errors that give the values") {
  const Graph graph;
  const Var x = graph.input("x", {3, 2});
  const Var h = graph.constant(zeros({2}));
  const auto keep = [](const Vars& carried, const Vars&) { return Scanned{carried}; };
  CHECK_FAILS("needs a length", scan(keep, {h}, {}));
  CHECK_FAILS("there are 3 steps, but an input is f32[2]", scan(keep, {h}, {x, h}));
  CHECK_FAILS("f32[3,2] has no axis 2", scan(keep, {h}, {x}, {.axis = 2}));
  CHECK_FAILS("(f32[2]), and gave back (f32[])",
              scan([](const Vars& s, const Vars&) { return Scanned{{sum(s[0])}}; }, {h}, {x}));

  Var leaked;
  const auto logarithms = [&](const Vars& s, const Vars& slices) { return Scanned{{leaked = s[0] + log(slices[0])}}; };
  const Var y = scan(logarithms, {h}, {x}).carried[0];
  CHECK_FAILS("used outside it", compile(leaked));
  CHECK_FAILS("log(f32[2]): gave NaN",
              evaluate_all(y, {{x, tensor({3, 2}, {1, 1, 1, -1, 1, 1})}}, {.debug = {.guard_nan = true}}));

  const Var table = graph.constant(tensor({2}, {1, 5}, DType::i64));
  const auto chase = [&](const Vars& s, const Vars&) { return Scanned{{embedding(table, s[0])}}; };
  const Var end = scan(chase, {graph.constant(0, DType::i64)}, {}, {.length = 4}).carried[0];
  CHECK_FAILS("in step 2: scan_test.cpp", evaluate(end));

  const auto echo = [](const Vars& carried, const Vars& slices) { return Scanned{carried, slices}; };
  CHECK(scan(echo, {h}, {slice(x, 0, {0, 0})}).outputs[0].shape() == Shape{0, 2});
}

TEST_CASE("a gradient inside a body holds all else fixed, at any length") {
  const Graph graph;
  const Var w = graph.constant(ones({1}));
  const auto body = [&](const Vars& s, const Vars&) {
    return Scanned{s, {gradient(square(s[0]) + 3 * square(s[1]), s[0]), gradient(s[2] * w, w)}};
  };
  for (const Index length : {1, 2}) {
    const Scanned result = scan(body, {w, w, 5 * w}, {}, {.length = length});
    CHECK(evaluate(result.outputs[0]).at(0) == 2);
    CHECK(evaluate(result.outputs[1]).at(0) == 5);
  }
}

TEST_CASE("the gradient of a captured 16-bit value is summed in f32") {
  for (const bool recompute : {false, true}) {
    const auto scaled = [&](const Var& w) {
      const auto body = [&](const Vars& s, const Vars& x) {
        return Scanned{{s[0] * 0 + w * x[0]}, {s[0] * 0 + w * x[0]}};
      };
      return scan(body, {w}, {w.graph().constant(ones({1024, 1}, DType::bf16))}, {.recompute = recompute}).outputs[0];
    };
    CHECK(near(run(scaled, {ones({1}, DType::bf16)}, {}, ones({1024})).gradients[0], {1024}));
  }
}
