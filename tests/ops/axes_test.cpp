// Every op is held to what it says of its axes, and an axis is followed through graphs.
#include <cotan/check/axes.hpp>
#include <cotan/engine/detail/follow.hpp>
#include <map>

#include "../compiler/random_graphs.hpp"
#include "cases.hpp"

namespace {

using detail_::Trail;
using AxisCounts = std::map<std::string, Index>;

/// Checks each node of a function and of its gradient, as they were built and as they are lowered.
void check_all_axes(const Function& function, const std::vector<Tensor>& inputs, AxisCounts& counts) {
  const Graph graph(Phase::train);
  detail_::Subject subject;
  Vars vars;
  for (const Tensor& value : inputs)
    subject.sources.push_back(
        {"x", vars.emplace_back(graph.input("x", value.shape(), value.dtype())), value, is_floating(value.dtype())});
  subject.outputs = function(vars);
  if (is_floating(subject.outputs[0].dtype()) && !subject.checked().empty()) {
    const Vars dx = gradients(sin(subject.outputs[0]), subject.checked(), {.unreached = Unreached::zeros});
    subject.outputs.insert(subject.outputs.end(), dx.begin(), dx.end());
  }
  vars.insert(vars.end(), subject.outputs.begin(), subject.outputs.end());
  const Vars copies = rewrite(vars);
  detail_::Subject rewritten{Vars(copies.begin() + std::ssize(inputs), copies.end()), subject.sources};
  for (std::size_t i = 0; i < inputs.size(); ++i) rewritten.sources[i].var = copies[i];

  for (const detail_::Subject& one : {subject, rewritten}) {
    for (const detail_::Site& site : detail_::sites_of(one, {}, [](const Node&) { return true; })) {
      const std::optional<std::string> fault = detail_::find_wrong_axes(site, counts[site.op()->name()]);
      CHECK_MESSAGE(!fault, site.graph.describe(*site.node), ": ", fault.value_or(""));
    }
  }
}

Trail trail_at(const Var& y, const Var& x, int axis) { return detail_::follow(x.graph(), {{x.id(), {axis}}})[y.id()]; }

/// Moves each row down by `shift`, and doubles it, or if it `counts` multiplies it by the count of rows.
struct RowScale {
  Index shift;
  bool counts;

  static Types setup(const Types& inputs) { return inputs; }
  template <class T>
  void fprop(Forward<T> call) const {
    const Index rows = call.x().shape[0];
    const Index columns = call.x().shape[1];
    for (Index i = 0; i < rows * columns; ++i)
      call.y()[i] = call.x()[(i + (rows - shift) * columns) % (rows * columns)] * static_cast<T>(counts ? rows : 2);
  }
  Vars bprop(const Adjoint& g) const {
    return {apply(RowScale{(g.x().size(0) - shift) % g.x().size(0), counts}, g.dy())};
  }
  static AxisRules axes(const Types& in, const Types& out) { return leading_axes(1, in, out); }
  bool operator==(const RowScale&) const = default;
};

struct OnlyLowered {
  Var (*function)(const Vars&);

  Types setup(const Types& inputs) const {
    const Graph graph;
    Vars vars;
    for (const Type& type : inputs) vars.push_back(graph.input("x", type.shape, type.dtype));
    return {function(vars).type()};
  }
  Vars lower(const Vars& inputs) const { return {function(inputs)}; }
};

struct SaysNothing {
  static Types setup(const Types& inputs) { return inputs; }
  static void fprop(const Forward<float>& call) { std::ranges::copy(call.x(), call.y().begin()); }
  bool operator==(const SaysNothing&) const = default;
};

}  // namespace

TEST_CASE("each op does along its axes what it says") {
  AxisCounts counts;
  for (const OpCase& op : op_cases()) {
    INFO(op.name);
    check_all_axes(op.function, op.inputs_as(DType::f64), counts);
  }
  for (std::uint64_t seed = 0; seed < seed_count(16); ++seed)
    check_all_axes(random_graph(seed), random_inputs(seed, {4, 2, 6}, DType::f64), counts);
  const auto sequence_model = [](const Vars& x) {
    const Var attended = attention(x[0], x[0], x[0], {.causal = true, .heads = 2});
    const auto step = [&](const Vars& h, const Vars& now) -> Scanned {
      const Var next = tanh(matmul(h[0], x[1]) + now[0]);
      return {{next}, {next}};
    };
    const auto each = [](const Vars&, const Vars& now) { return Scanned{{}, {softmax(now[0])}}; };
    const Var states = scan(step, {select(x[0], 1, 0)}, {attended}, {.axis = 1}).outputs[0];
    return Vars{batch_norm(scan(each, {}, {states}).outputs[0], {}).y + layer_norm(states, 1)};
  };
  check_all_axes(sequence_model, {randn({5, 6, 4}, 1, DType::f64), randn({4, 4}, 2, DType::f64)}, counts);

  for (const char* draw : {"uniform", "normal", "dropout"}) counts.erase(draw);  // whose only input is their state
  for (const auto& entry : counts) CHECK_MESSAGE(entry.second > 0, entry.first, " says nothing of any axis");
}

TEST_CASE("windows of any stride, dilation and padding are as their ops say") {
  AxisCounts counts;
  for (std::uint64_t seed = 0; seed < seed_count(60); ++seed) {
    INFO("seed ", seed);
    Dice dice(seed);
    const Index kernel = 1 + dice.roll(4);
    const Index stride = 1 + dice.roll(3);
    const Index dilation = 1 + dice.roll(2);
    const Index reach = (kernel - 1) * dilation;
    const Index before = dice.roll(reach + 1);
    const Sizes padding{before, seed % 3 == 0 ? dice.roll(reach + 1) : reach - before};
    const auto slide = [&, kind = seed % 4](const Vars& x) -> Vars {
      if (kind == 0) return {convolution(x[0], x[1], {}, {stride, padding, dilation})};
      if (kind == 1) return {transposed_convolution(x[0], x[1], {}, {stride, padding, dilation}, stride - 1)};
      const PoolOptions options{.stride = stride,
                                .padding = padding,
                                .dilation = dilation,
                                .round_up = seed % 5 == 0,
                                .count_padding = seed % 7 == 0};
      return {kind == 2 ? max_pool(x[0], kernel, options) : average_pool(x[0], kernel, options)};
    };
    check_all_axes(slide, {randn({2, 2, 36}, seed, DType::f64), randn({2, 2, kernel}, 1, DType::f64)}, counts);
  }
  CHECK(counts["average_pool gradient"] > 0);
}

TEST_CASE("an axis is followed through reshapes, windows, states and sums") {
  const Var x = Graph().input("x", {4, 3, 32});
  const Var rows = Linear(5)(transpose(x, {2, 0, 1}));  // which merges the batch into the steps on its way
  CHECK(trail_at(rows, x, 0).kind == Trail::keeps);
  CHECK(trail_at(rows, x, 0).place == detail_::AxisPlace{1});
  CHECK(trail_at(rows, x, 1).kind == Trail::mixes);
  CHECK(trail_at(sum(rows, {1}), x, 0).kind == Trail::sums);
  CHECK(trail_at(softmax(rows, 1), x, 0).kind == Trail::mixes);
  CHECK(trail_at(x - mean(x, {0}), x, 0).kind == Trail::mixes);
  CHECK(trail_at(x + x.graph().constant(randn({32}, 1)), x, 2).kind == Trail::mixes);  // each step gets its own number

  const Var y =
      Sequential{Conv1d(2, {.padding = {2, 0}}), MaxPool1d(2), Conv1d(2, {.padding = {4, 0}, .dilation = 2})}(x);
  CHECK(trail_at(y, x, 2).kind == Trail::slides);
  CHECK(trail_at(y, x, 2).window == AxisRule::Window{.first = -10, .last = 1, .stride = 2});

  const Var states = GRU(6)(x);
  CHECK(trail_at(states, x, 0).kind == Trail::keeps);
  CHECK(trail_at(states, x, 1).kind == Trail::carries);
  CHECK(trail_at(states, x, 1).window == AxisRule::Window::so_far(/*reverse=*/false));
}

TEST_CASE("an op that says nothing mixes, unless it has a lowering") {
  const Graph graph;
  const Var x = graph.input("x", {4, 8});
  const Var other = graph.input("other", {4, 8});
  CHECK(trail_at(apply(SaysNothing{}, x), x, 0).kind == Trail::mixes);
  const Var y = apply(OnlyLowered{[](const Vars& in) { return cumsum(in[0] + exp(in[1]), 1); }}, x, other);
  CHECK(trail_at(y, x, 0).kind == Trail::keeps);
  CHECK(trail_at(other, x, 0).kind == Trail::keeps);
  CHECK(trail_at(y, x, 1).kind == Trail::carries);
  CHECK(trail_at(apply(OnlyLowered{[](const Vars& in) { return sum(in[0], {0}); }}, x), x, 0).kind == Trail::sums);
}

TEST_CASE("weights are not taken for a batch") {
  CHECK_FAILS("write the AxisRule out",
              leading_axes(1, {{DType::f32, {8, 3}}, {DType::f32, {3, 3}}}, {{DType::f32, {8, 3}}}));
}

TEST_CASE("a user's op is tiled if it says that it may be, and the checker holds it to that") {
  const auto plan_with = [](const auto& op) {
    const Var x = Graph().input("x", {1 << 14, 16});
    return compile(apply(op, Linear(16)(x)), {.device = {.threads = 2}}).plan();
  };
  CHECK(plan_with(RowScale{0, false}).find(" tiles: ") != std::string::npos);
  CHECK(plan_with(SaysNothing{}).find(" tiles: ") == std::string::npos);

  const auto report_of = [](RowScale op) {
    return message(check_gradients([=](const Var& x) { return apply(op, x); }, {randn({6, 3}, 1)}));
  };
  CHECK(report_of({0, false}).find("passed") != std::string::npos);
  CHECK(report_of({1, false})
            .find("its axes are wrong about axis 0 of input 0: output 0 at [1,0] depends on position 0") !=
        std::string::npos);
  CHECK(report_of({0, true}).find("in 3 parts of it, output 0 is") != std::string::npos);
}

TEST_CASE("an axis is followed round nested loops, and soon") {
  const Var z = Graph().input("z", {512, 32});
  const auto inner = [](const Vars& s, const Vars&) { return Scanned{{tanh(s[0]), softmax(s[1], 0)}}; };
  const auto outer = [&](const Vars& h, const Vars&) {
    return Scanned{scan(inner, {h[0] + h[1], z}, {}, {.length = 2}).carried};
  };
  const Var y = scan(outer, {z, z}, {}, {.length = 2}).carried[0];
  CHECK(trail_at(y, z, 0).kind == Trail::mixes);

  const std::function<Vars(const Vars&, int)> nested = [&](const Vars& state, int depth) -> Vars {
    if (depth == 0) return {tanh(state[1]), state[0] * state[2], sin(state[3]), state[0] + state[1]};
    const auto step = [&](const Vars& h, const Vars&) { return Scanned{nested(h, depth - 1)}; };
    return scan(step, state, {}, {.length = 4, .recompute = true}).carried;
  };
  CHECK(trail_at(gradient(sum(nested({z, z, z, z}, 3)[0]), z), z, 0).kind == Trail::keeps);
}
