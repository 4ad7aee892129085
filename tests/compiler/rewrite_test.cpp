#include "support.hpp"

namespace {

Program gradient_program(const Layer& net, const Shape& shape, RewriteOptions rewrites = {}) {
  const Var y = net(Graph().input("x", shape));
  rewrites.skip.emplace_back("fuse");
  return compile(y, {.wrt = net.parameters(), .rewrites = rewrites});
}

const Rewrite exp_to_tanh{"exp to tanh", [](const Match& match) -> std::optional<Vars> {
                            if (match.op->name() != "exp") return std::nullopt;
                            return Vars{tanh(match.inputs[0])};
                          }};

}  // namespace

TEST_CASE("images stay channels-last between convolutions") {
  const auto net = [](int blocks) {
    std::vector<Layer> layers;
    layers.reserve(blocks);
    for (int i = 0; i < blocks; ++i) {
      // 1x1 kernels, so that the weights need no transposing either.
      layers.push_back(Sequential{Conv2d(4, {.kernel = 1}), SpatialBatchNorm(), ReLU(), MaxPool2d(2, {.stride = 1}),
                                  [](const Var& x) {
                                    return x * sigmoid(mean(x, {2, 3}, {.keep_axes = true}));
                                  }});
    }
    return Sequential(layers);
  };
  const Index few = count_ops(gradient_program(net(1), {2, 3, 9, 9}), "transpose");
  CHECK(count_ops(gradient_program(net(5), {2, 3, 9, 9}), "transpose") == few);
  CHECK(few <= 4);
  CHECK(count_ops(gradient_program(net(5), {2, 3, 9, 9}, {.skip = {"layout"}}), "transpose") > 20);
}

TEST_CASE("each rule can be switched off") {
  const Var x = Graph().input("x", {3, 3});
  const Var y = matmul(transpose(exp(x)), exp(x));
  CHECK(compile(y).ops() == std::vector<std::string>{"exp", "matmul"});
  CHECK(compile(y, {.rewrites = {.skip = {"merge"}}}).ops() == std::vector<std::string>{"exp", "exp", "matmul"});
  CHECK(compile(y, {.rewrites = {.skip = {"transposed product"}}}).ops().size() == 3);
  CHECK(compile(y, {.rewrites = {.built_in = false}}).ops().size() == 4);
}

TEST_CASE("a name to skip that no pass has is an error, which lists the names") {
  const Var y = exp(Graph().input("x", {3}));
  CHECK_FAILS("cannot skip 'fusion'", compile(y, {.rewrites = {.skip = {"tile", "fusion"}}}));
  CHECK_FAILS("'pack', 'fuse', 'epilogue'", compile(y, {.rewrites = {.built_in = false, .skip = {"Fuse"}}}));
  CHECK_FAILS("'tile', 'exp to tanh'", rewrite(y, {.skip = {""}, .rules = {exp_to_tanh}}));
  CHECK_FAILS("cannot skip 'fusion'",
              check_gradients([](const Var& x) { return exp(x); }, {ones({})}, {.rewrites = {.skip = {"fusion"}}}));
}

TEST_CASE("a user's rule reaches the body of a loop, and can be skipped") {
  const Var x = Graph().constant(ones({2}));
  const RewriteOptions without{.skip = {"exp to tanh"}, .rules = {exp_to_tanh}};
  const auto step = [&](const Vars&, const Vars& slices) { return Scanned{{}, {exp(slices[0])}}; };
  for (const Var& y : {exp(x), scan(step, {}, {x}).outputs[0]}) {
    CHECK(near(evaluate_all(y, {}, {.rewrites = {.rules = {exp_to_tanh}}})[0], {std::tanh(1), std::tanh(1)}));
    CHECK(near(evaluate_all(y, {}, {.rewrites = without})[0], {std::exp(1), std::exp(1)}));
  }
  CHECK(near(evaluate(rewrite(exp(x), without)[0]), {std::exp(1), std::exp(1)}));
  CHECK(check_gradients([](const Var& v) { return exp(v); }, {ones({2})}, {.rewrites = without}));
}

TEST_CASE("a user's rule, whose nodes inherit the line and the layer") {
  const Sequential net{ReLU(), [](const Var& x) { return exp(x); }};
  const Var y = net(Graph().constant(ones({})));
  const Var replaced = rewrite(y, {.rules = {exp_to_tanh}})[0];
  CHECK(near(evaluate(replaced), {std::tanh(1)}));
  CHECK(*replaced.node().origin.path == "1");
  CHECK(near(evaluate(y), {std::exp(1)}));
}

TEST_CASE("bad rules are named") {
  const Var y = exp(Graph().input("x", {3}));
  const Rewrite endless{
      "endless", [](const Match& match) {
        return match.inputs.empty() ? std::nullopt : std::optional(match.inputs[0].graph().add(match.op, match.inputs));
      }};
  const Rewrite shrinks{"shrinks", [](const Match& match) {
                          return match.inputs.empty() ? std::nullopt : std::optional(Vars{sum(match.inputs[0])});
                        }};
  CHECK_FAILS("'endless' still applies", rewrite(y, {.rules = {endless}}));
  CHECK_FAILS("'shrinks' gave f32[], not f32[3]", rewrite(y, {.rules = {shrinks}}));
}

TEST_CASE("ReLU moves behind max pooling, in both directions, and changes no bit") {
  const auto block = [](const Var& x) {
    return max_pool(relu(x), 3, {.stride = 2, .padding = 1, .layout = Layout::channels_last});
  };
  const Tensor x = rand_integers({2, 9, 9, 3}, 4, 1).to(DType::f32);  // with ties
  const auto shifted = [&](const Var& v) { return block(v - 2); };
  CHECK(near(run(shifted, {x}), run(shifted, {x}, {.rewrites = {.skip = {"pool before relu"}}}), 0));

  const Var input = Graph().input("x", x.shape());
  CHECK(compile(block(input), {.wrt = input, .rewrites = {.skip = {"fuse"}}}).ops() ==
        std::vector<std::string>{"max_pool", "relu", "relu gradient", "max_pool gradient"});
}

TEST_CASE("a bias moves behind max pooling only if it is the same all over a window") {
  for (const Shape& shape : {Shape{3}, Shape{4, 1}}) {
    const Graph graph;
    const Var y = max_pool(graph.constant(randn({2, 4, 3}, 1)) + graph.constant(randn(shape, 2)), 2,
                           {.layout = Layout::channels_last});
    CHECK(compile(y).ops()[0] == (shape.size() == 1 ? "max_pool" : "add"));
    CHECK(evaluate(y) == evaluate_all(y, {}, lowered())[0]);
  }
}

TEST_CASE("a rule crosses a long chain in one pass") {
  const Var x = Graph().constant(ones({2, 2, 2, 2}, DType::f64));
  Var broadcasts = x;
  Var layouts = max_pool(x, 1);
  for (int i = 0; i < 300; ++i) {
    broadcasts = broadcasts + 0.01 * broadcasts;
    layouts = layouts + 0.01 * relu(max_pool(layouts, 1));
  }
  for (const Var& y : {broadcasts, layouts})
    CHECK(near(evaluate(gradient(sum(y), x)), full(x.shape(), std::pow(1.01, 300), DType::f64), 1e-12));
}

TEST_CASE("a rule that moves an op backwards does bounded work, at any depth") {
  const Var x = Graph().constant(tensor({1, 1, 2}, {-3, 2}));
  for (const bool biased : {false, true}) {
    Var h = x;
    for (int i = 0; i < 1010; ++i) h = max_pool(relu(biased ? h + 1 : h), 1);
    CHECK(near(evaluate(h), biased ? std::vector{1009.0, 1012.0} : std::vector{0.0, 2.0}));
    CHECK(near(evaluate(gradient(sum(h), x)), {0, 1}));
    CHECK(rewrite(h)[0].graph().node_count() < 100'000);
  }
}
