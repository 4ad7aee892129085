// jvp, vmap and the Jacobians.
#include "cases.hpp"

namespace {

constexpr DType f64 = DType::f64;

Var noise(const Graph& graph, const Shape& shape, std::uint64_t seed) {
  return graph.constant(randn(shape, seed, f64));
}

Outcome same(const Var& found, const Var& expected, double tolerance = 1e-11) {
  const std::vector<Tensor> both = evaluate_all({found, expected}, {}, {.device = all_devices().back()});
  return near(both[0], both[1], tolerance);
}

/// What vmap means.
Var one_by_one(const Function& function, const Vars& stacks) {
  Vars results;
  for (Index sample = 0; sample < stacks[0].size(0); ++sample) {
    Vars slices;
    for (const Var& whole : stacks) slices.push_back(select(whole, 0, sample));
    results.push_back(function(slices)[0]);
  }
  return stack(results, 0);
}

/// [y's axes..., x's axes...], by central differences.
Var differences(const std::function<Var(const Var&)>& function, const Var& x) {
  Vars columns;
  for (Index i = 0; i < x.size(); ++i) {
    const Var step = x.graph().constant(generate(x.type(), [=](Index k) { return k == i ? 1e-5 : 0; }));
    columns.push_back((function(x + step) - function(x - step)) / 2e-5);
  }
  Shape shape = columns[0].shape();
  for (const Index size : x.shape()) shape.push_back(size);
  return reshape(stack(columns, -1), shape);
}

struct KernelCube {
  static Types setup(const Types& inputs) { return inputs; }
  static void fprop(Forward<double> call) {
    std::ranges::transform(call.x(), call.y().begin(), [](double x) { return x * x * x; });
  }
  static void bprop(Backward<double> call) {
    std::ranges::transform(call.x(), call.dy(), call.dx().begin(), [](double x, double dy) { return 3 * x * x * dy; });
  }
};

struct GraphCube {
  static Types setup(const Types& inputs) { return inputs; }
  static void fprop(Forward<double> call) { KernelCube::fprop(call); }
  static Vars bprop(const Adjoint& g) { return {3 * square(g.x()) * g.dy()}; }
};

struct BatchedCube : GraphCube {
  Vars batched(const Stacks& stacks) const { return {apply(*this, stacks.x())}; }
};

/// Doubles, and its own gradient is off by `error`.
struct Doubling {
  double error;

  static Types setup(const Types& inputs) { return inputs; }
  static Vars lower(const Vars& x) { return {2 * x[0]}; }
  Vars bprop(const Adjoint& g) const { return {(2 + error) * g.dy()}; }
};

/// Its gradient is right, but is made of an op whose own is not.
struct RightOnlyBackwards {
  static Types setup(const Types& inputs) { return inputs; }
  static Vars lower(const Vars& x) { return {2 * x[0]}; }
  static Vars bprop(const Adjoint& g) { return {apply(Doubling{0.01}, g.dy())}; }
};

Var recurrence(const Var& steps, const Var& weights, bool recompute) {
  const auto step = [&](const Vars& h, const Vars& x) -> Scanned {
    const Var next = tanh(matmul(h[0], weights) + x[0]);
    return {{next}, {square(next)}};
  };
  return scan(step, {full_like(select(steps, 0, 0), 0.5)}, {steps}, {.recompute = recompute}).outputs[0];
}

/// Another value that the op accepts in place of `x`, its input number `i`.
Var another_input(const OpCase& op, Index i, const Var& x) {
  return is_floating(x.dtype()) ? x.graph().constant(op.redrawn(1, f64)[i]) : slice(x, 0, {.step = -1});
}

/// The gradients of an op, and then its result, as one vector.
Var with_gradients(const OpCase& op, const Vars& inputs) {
  const Var y = op.function(inputs)[0];
  Vars floats;
  std::ranges::copy_if(inputs, std::back_inserter(floats), is_floating, &Var::dtype);
  Vars all = gradients(sin(y), floats, {.unreached = Unreached::zeros});
  all.push_back(y);
  for (Var& part : all) part = reshape(part, {part.size()});
  return concatenate(all, 0);
}

}  // namespace

TEST_CASE("vmap of each op and of its gradients is the op on each sample, whichever inputs vary") {
  for (const OpCase& op : op_cases()) {
    if (op.name == "rank 8") continue;
    const Index count = std::ssize(op.inputs);
    for (Index only = count > 1 ? 0 : count; only <= count; ++only) {  // at last, all of them
      INFO(op.name, ", input ", only);
      const Graph graph;
      Vars inputs;
      Vars stacks;
      for (Index i = 0; i < count; ++i) {
        const Var x = inputs.emplace_back(graph.constant(op.inputs[i]));
        const Var other = another_input(op, i, x);
        if (i == only || only == count) stacks.push_back(stack({x, other, other}, 0));
      }
      const Function of_sample = [&](const Vars& sample) {
        Vars all = only == count ? sample : inputs;
        if (only < count) all[only] = sample[0];
        return Vars{with_gradients(op, all)};
      };
      CHECK(same(vmap(of_sample, stacks)[0], one_by_one(of_sample, stacks), 1e-9));
    }
  }
}

TEST_CASE("Jacobians in both modes, and Hessians, agree with differences") {
  const Graph graph;
  const Var w = noise(graph, {3, 3}, 1);
  const Layer net = Sequential{Linear(5), LayerNorm(), Tanh(), GRU(2)};
  const std::map<std::string, std::function<Var(const Var&)>> functions{
      {"layers",
       [&](const Var& x) {
         return net(reshape(x, {1, 5, 3}));
       }},
      {"a scalar", [&](const Var& x) { return logsumexp(matmul(x, w)); }},
      {"a linear map", [&](const Var& x) { return cumsum(x, 0); }},
      {"scan", [&](const Var& x) { return recurrence(x, w, false); }},
      {"scan in its weights",
       [&](const Var& x) {
         return recurrence(w, slice(x, 0, {1, 4}), false);
       }},
      {"scan that recomputes", [&](const Var& x) { return recurrence(x, w, true); }},
      {"vmap", [&](const Var& x) { return vmap([&](Var row) { return softmax(matmul(w, row)) * sum(x); }, x)[0]; }},
      {"a gradient", [&](const Var& x) { return gradient(sin(matmul(x, w)), x); }},
      {"attention",
       [&](const Var& x) {
         return attention(reshape(x, {1, 5, 3}), reshape(x, {1, 5, 3}), reshape(sin(x), {1, 5, 3}));
       }},
      {"a custom op", [&](const Var& x) { return apply(GraphCube{}, matmul(x, w)); }}};
  for (const auto& entry : functions) {
    INFO(entry.first);
    if (testing_gpu() && entry.first == "a custom op") continue;
    const auto& function = entry.second;
    const Var x = noise(graph, {5, 3}, 2);
    const Var y = function(x);
    const Var reverse = jacobian(y, x, {JacobianMode::reverse});
    CHECK(same(reverse, differences(function, x), 1e-6));
    CHECK(same(jacobian(y, x, {JacobianMode::forward}), reverse));
    const Var tangent = noise(graph, x.shape(), 3);
    CHECK(same(jvp(y, x, tangent), sum(reverse * tangent, {-2, -1})));
    const Var second = hessian(y, x);
    CHECK(same(second, differences([&](const Var& at) { return jacobian(function(at), at); }, x), 1e-5));
    CHECK(same(hessian(y, x, {JacobianMode::forward}), second, 1e-10));
  }
}

TEST_CASE("a Jacobian's graph does not grow, and it takes the cheaper direction") {
  const auto program_for = [](Index inputs, Index outputs) {
    const Var x = Graph().input("x", {inputs});
    return compile(jacobian(Sequential{Linear(64), Tanh(), Linear(outputs)}(x), x), {.device = {.threads = 1}});
  };
  CHECK(program_for(3, 200).ops().size() == program_for(3, 2000).ops().size());
  CHECK(program_for(3, 200).ops().size() < 20);
  constexpr Index square_bytes = Index{2000} * 2000 * 4;  // of the other direction's identity matrix
  CHECK(program_for(3, 2000).arena_bytes() < square_bytes / 8);
  CHECK(program_for(2000, 3).arena_bytes() < square_bytes / 8);
}

TEST_CASE("Jacobians in parameters, and of each sample") {
  const Graph graph;
  const Layer net = Sequential{Linear(2), Tanh(), Linear(9)};
  const Var x = noise(graph, {4, 3}, 1);
  const Var y = net(x);
  const Vars forward = jacobians(y, net.parameters(), {JacobianMode::forward});
  const Vars reverse = jacobians(y, net.parameters(), {JacobianMode::reverse});
  const Vars of_sum = gradients(y, net.parameters());
  for (std::size_t i = 0; i < forward.size(); ++i) {
    CHECK(same(forward[i], reverse[i]));
    CHECK(same(sum(reverse[i], {0, 1}), of_sum[i]));
  }
  CHECK(same(batch_jacobian(net, x), sum(jacobian(y, x), {2})));
  CHECK(compile(batch_jacobian(net, graph.input("many", {100, 3}, f64))).plan().find("scan") == std::string::npos);
  const Var u = noise(graph, {x.size(0), 1}, 3);
  const auto driven = [&](const Var& state, const Var& control) { return net(state * control); };
  const Vars each = batch_jacobians(driven, {x, u});
  CHECK(same(each[0], sum(jacobian(driven(x, u), x), {2})));
  CHECK(same(each[1], sum(jacobian(driven(x, u), u), {2})));
  CHECK_FAILS("slice the Jacobian", jacobian(y, slice(x, 1, {0, 1})));
  CHECK_FALSE(fails_with("Unreached::zeros", [&] { jacobian(y, select(x, 1, 0)); }));
  CHECK_FAILS("Unreached::zeros", jacobian(y, Linear(1)(x)));
  const Var earlier = slice(x, 1, {0, 1});
  CHECK_FAILS("slice the Jacobian", gradient(tanh(x), earlier));
  CHECK_FAILS("Unreached::zeros", gradient(stop_gradient(earlier) + x, earlier));
  CHECK_FAILS("no gradient reaches", jacobian(y, noise(graph, {1}, 2)));
  CHECK(near(evaluate(jacobian(sum(y), noise(graph, {2}, 2), {.unreached = Unreached::zeros})), {0, 0}));
  CHECK(evaluate(jacobian(y * sum(noise(graph, {0}, 2)), noise(graph, {0}, 2), {.unreached = Unreached::zeros}))
            .shape() == Shape{4, 9, 0});
}

TEST_CASE("vmap gives each sample's gradients") {
  const Graph graph;
  const Layer net = Sequential{Conv1d(2), ReLU(), MaxPool1d(2), GroupNorm(1), Flatten(), Linear(3)};
  const Var images = noise(graph, {5, 2, 8}, 1);
  const Var labels = graph.constant(rand_integers({5}, 3, 2));
  net(images);
  const auto of_batch = [&](const Var& x, const Var& label) {
    return gradients(softmax_cross_entropy(net(x), label), net.parameters());
  };
  const Vars each = vmap(of_batch, {images, labels}, {.keep_axis = true});
  const Vars third = of_batch(slice(images, 0, {2, 3}), slice(labels, 0, {2, 3}));
  const Vars whole = of_batch(images, labels);
  for (std::size_t i = 0; i < each.size(); ++i) {
    CHECK(same(select(each[i], 0, 2), third[i]));
    CHECK(same(mean(each[i], {0}), whole[i]));
  }
}

TEST_CASE("vmap nests, takes any axis and any count, and goes into and round a scan") {
  const Graph graph;
  const Var a = noise(graph, {3, 4}, 1);
  const Var b = noise(graph, {4, 2}, 2);
  const auto with_columns = [&](Var row) {
    return vmap([&](Var column) { return sum(row * column); }, b, {.axis = -1});
  };
  CHECK(same(vmap(with_columns, a)[0], matmul(a, b)));
  CHECK(same(vmap([](Var column) { return softmax(column); }, a, {.axis = 1})[0], softmax(a, 0)));
  CHECK(same(vmap([&](Var) -> const Var& { return b; }, a)[0], stack({b, b, b}, 0)));
  const Var of_none = vmap([&](Var row) { return apply(GraphCube{}, with_columns(row)[0]); }, slice(a, 0, {0, 0}))[0];
  CHECK(of_none.shape() == Shape{0, 2});
  CHECK(same(gradient(of_none, b), b * 0));
  CHECK(same(scan(
                 [&](const Vars&, const Vars& row) {
                   return Scanned{{}, with_columns(row[0])};
                 },
                 {}, {a})
                 .outputs[0],
             matmul(a, b)));

  const Function loop = [&](const Vars& x) { return Vars{recurrence(x[0], matmul(b, transpose(b)), false)}; };
  const Var sequences = noise(graph, {3, 6, 4}, 3);
  CHECK(same(vmap(loop, sequences)[0], one_by_one(loop, {sequences})));
  CHECK(count_ops(compile(vmap(loop, sequences)), "scan") == 1);
  CHECK(check_gradients([&](Var x, Var w) { return vmap([&](Var one) { return recurrence(one, w, false); }, x); },
                        {randn({2, 3, 2}, 1, f64), randn({2, 2}, 2, f64)},
                        {.second_order = true, .forward_mode = true}));

  CHECK_FAILS("f64[3,4] and f64[4,2] differ along axis 0", vmap([](Var x, Var) { return x; }, {a, b}));
  CHECK_FAILS("reshape(f64[4]): its result has no room", vmap(
                                                             [](Var x) {
                                                               return sum(reshape(x, {1, 1, 1, 1, 1, 1, 1, 4}));
                                                             },
                                                             a));
  Var leaked;
  vmap([&](Var x) { return leaked = x * 2; }, a);
  CHECK_FAILS("vmap: a Var of its body is used outside it", evaluate(leaked));
}

TEST_CASE("under vmap each sample draws afresh and updates state in turn, as in a scan") {
  const auto results = [](bool looped) {
    const Layer net = Sequential{Dropout(0.5), BatchNorm(), Linear(2)};
    const Var x = noise(Graph(), {3, 8, 4}, 1);
    const Var y = looped ? scan(
                               [&](const Vars&, const Vars& one) {
                                 return Scanned{{}, net.call(one)};
                               },
                               {}, {x})
                               .outputs[0]
                         : vmap(net, x)[0];
    Program program = compile(y);
    program.fprop();
    program.fprop();
    std::vector<Tensor> all = values_of(net);
    all.push_back(program.value(y));
    return all;
  };
  const std::vector<Tensor> expected = results(true);
  const std::vector<Tensor> found = results(false);
  for (std::size_t i = 0; i < found.size(); ++i) CHECK(near(found[i], expected[i], 1e-12));
}

TEST_CASE("custom ops take part, or are named") {
  if (testing_gpu()) return;
  const Graph graph;
  const Var x = noise(graph, {2}, 1);
  const Var tall = apply(KernelCube{}, matmul(noise(graph, {5, 2}, 2), x));
  CHECK(
      same(jacobian(tall, x), jacobian(apply(GraphCube{}, tall.input(0)), x)));  // in reverse, although that costs more
  CHECK_FAILS("KernelCube::bprop", jvp(tall, x, x));
  CHECK_FAILS("KernelCube::bprop", hessian(tall, x));

  const Var rows = graph.input("rows", {4, 2}, f64);
  CHECK(count_ops(compile(vmap([](Var row) { return apply(GraphCube{}, row); }, rows)), "scan") == 1);
  CHECK(count_ops(compile(vmap([](Var row) { return apply(BatchedCube{}, row); }, rows)), "scan") == 0);
  // An op's own gradient counts, and not that of its lowering.
  CHECK(near(evaluate(gradient(vmap([](Var one) { return apply(Doubling{1}, one); }, x)[0], x)), {3, 3}));
}

TEST_CASE("the checker finds a fault that only forward mode has") {
  const auto function = [](Var x) { return sin(apply(RightOnlyBackwards{}, x)); };
  CHECK(check_gradients(function, {randn({3}, 1)}));
  const GradientReport report = check_gradients(function, {randn({3}, 1)}, {.forward_mode = true});
  CHECK(report.verdict == Verdict::wrong_gradient);
  CHECK(report.inputs.back().forward_mode);
  CHECK_MESSAGE(message(report).find("Doubling(f32[3]): for input 0, bprop is off by a constant factor of 1.005") !=
                    std::string::npos,
                report);
}

TEST_CASE("a fixed value makes a derivative partial, in every mode") {
  const Graph graph;
  const Var x = graph.constant(tensor({2}, {1, 3}));
  const Var gain = graph.constant(tensor({}, {-2}));
  const Var u = gain * x;
  const Var y = square(x) * u;
  CHECK(near(evaluate(gradient(y, x)), {-6, -54}));
  CHECK(near(evaluate(gradient(y, x, {.fixed = {u}})), {-4, -36}));
  CHECK(near(evaluate(jvp(y, x, full_like(x, 1), {.fixed = {u}})), {-4, -36}));
  for (const JacobianMode mode : {JacobianMode::forward, JacobianMode::reverse}) {
    const Vars slopes = jacobians(y, {x, u}, {.mode = mode, .fixed = {u}});
    CHECK(near(evaluate(slopes[0]), {-4, 0, 0, -36}));
    CHECK(near(evaluate(slopes[1]), {1, 0, 0, 9}));
    CHECK(near(evaluate(gradient(slopes[0], gain)), {20}));  // u is fixed for that derivative alone
    CHECK(near(evaluate(hessian(sum(y), x, {.mode = mode, .fixed = {u}})), {-4, 0, 0, -12}));
  }
  CHECK_FAILS("not computed from the fixed Var f32[]", gradient(x[0] * x[1], x, {.fixed = {x[1]}}));
  CHECK_FAILS("a fixed value is a Var of another graph", gradient(y, x, {.fixed = {Graph().input("u", {})}}));
}
