// Graphs whose cost once grew faster than their size. Each test compares counts at two sizes, and times nothing.
#include "support.hpp"

namespace {

/// The bytes that all steps of a program write, and the length of its listing.
std::array<Index, 2> cost_of(const Var& loss, const Wrt& wrt) {
  const Program program = compile(loss, {.wrt = wrt, .reuse_buffers = false});
  return {program.arena_bytes(), std::ssize(program.plan())};
}

}  // namespace

TEST_CASE("Euler steps with a loss on one column") {
  const auto integrate = [](const Var& start, int steps) {
    Var s = start;
    for (int i = 0; i < steps; ++i) s = s + 0.01 * stack({select(s, 1, 1), -sin(select(s, 1, 0))}, 1);
    return sum(select(s, 1, 0));
  };
  const Var x = Graph().input("x", {16, 2});
  const auto few = cost_of(integrate(x, 100), x);
  const auto many = cost_of(integrate(x, 1000), x);
  CHECK(many[0] < 11 * few[0]);
  CHECK(many[1] < 12 * few[1]);
  CHECK(check_gradients([&](const Var& start) { return integrate(start, 5); }, {randn({3, 2}, 1)},
                        {.second_order = true}));
}

TEST_CASE("a table that is looked up at each time step has one gradient") {
  const auto look_up = [](const Var& table, Index steps) {
    Var total = table.graph().constant(0, table.dtype());
    for (Index time = 0; time < steps; ++time) {
      const Var indices = table.graph().constant(rand_integers({1 + time % 2, 2}, table.size(0), time));
      total = total + sum(sin(time % 3 == 0 ? gather(table, 0, indices - 1) : embedding(table, indices)));
    }
    return total;
  };
  const Var table = Graph().input("table", {10'000, 8});
  CHECK(cost_of(look_up(table, 200), table)[0] < 5 * table.type().bytes());
  CHECK(
      check_gradients([&](const Var& small) { return look_up(small, 9); }, {randn({6, 3}, 1)}, {.second_order = true}));
}

TEST_CASE("the gradient of a recurrent layer's weights is a few deep products") {
  const auto recur = [](Var h, const Var& w, int steps) {
    for (int time = 0; time < steps; ++time) h = tanh(linear(h, w));
    return h;
  };
  const Graph graph;
  const Var w = graph.input("w", {32, 32});
  const Var y = recur(graph.input("h", {16, 32}), w, 64);
  CHECK(count_ops(compile(y, {.wrt = w, .rewrites = {.skip = {"fuse"}}}), "matmul") == 64 + 63 + 4);
  CHECK(check_gradients([&](const Var& h, const Var& v) { return recur(h, v, 4); },
                        {randn({2, 3}, 1), randn({3, 3}, 2)}, {.second_order = true}));
}

TEST_CASE("a wide window on a large image") {
  const Tensor ramp = generate({DType::f32, {1, 1, 1024, 1024}}, [](Index i) { return i / 1024 + i % 1024; });
  const Var x = Graph().input("x", ramp.shape());
  for (const Var& y : {max_pool(x, 31, {.stride = 1, .padding = 15}),
                       convolution(cast(x, DType::f64), x.graph().constant(ones({1, 1, 31, 31}, DType::f64)))})
    CHECK(compile(y).ops().size() < 4);  // a table of all taps would have 4 GB
  const Tensor means =
      evaluate(average_pool(x, 31, {.stride = 31, .padding = 15, .count_padding = false}), {{x, ramp}});
  CHECK(near(means.reshaped({Index{34} * 34}),
             generate({DType::f32, {Index{34} * 34}},
                      [](Index i) {
                        const auto centre = [](Index place) {
                          return place == 0 ? 7.5 : (place == 33 ? 1015.5 : 31.0 * static_cast<double>(place));
                        };
                        return centre(i / 34) + centre(i % 34);
                      }),
             1e-5));
}

TEST_CASE("compiling a graph again adds nothing to it") {
  const Var x = Graph().input("x", {});
  const Var z = x.graph().input("z", {});
  const Var y = x * x * z;
  const auto slope = [&](const Var& of, const Var& along, double seed) {
    Program program = compile(of, {.wrt = along});
    program.set(x, full({}, 3));
    program.set(z, full({}, 5));
    program.set_output_gradient(of, full({}, seed));
    program.fprop();
    program.bprop();
    return program.gradient(along).item();
  };
  CHECK(slope(y, x, 1) == 30);
  CHECK(slope(y, z, 1) == 9);
  const Id nodes = x.graph().node_count();
  CHECK(slope(y, x, 2) == 60);
  CHECK(slope(y, z, -1) == -9);
  CHECK(x.graph().node_count() == nodes);
  compile(x, {.wrt = z, .unreached = Unreached::zeros});
  for (int i = 0; i < 2; ++i) CHECK_FAILS("no gradient reaches", compile(x, {.wrt = z}));
}
