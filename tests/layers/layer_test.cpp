#include <future>

#include "support.hpp"

namespace {

std::string names(const Parameters& parameters) {
  std::string all;
  for (const Parameter& parameter : parameters) all += message(parameter.name(), parameter.value().shape(), " ");
  return all;
}

struct Gated {
  Layer body;
  Parameter gain{};
  void members(Members& list) {
    list("body", body);
    list("gain", gain);
  }
  Var forward(const Var& x) const { return x.graph().parameter(gain, {x.dtype(), {}}, init::constant(2)) * body(x); }
};

struct Forgetful {
  Layer body;
  Var forward(const Var& x) const { return body(x); }
};

}  // namespace

TEST_CASE("parameters get their shapes from the first input, and their names from their paths") {
  const Sequential net{Conv2d(4, {.bias = false}), BatchNorm(), Flatten(), Gated{Linear(2)}};
  CHECK_FAILS("no shape yet", net.parameters());
  net(Graph().input("x", {5, 3, 4, 4}));
  CHECK(names(net.parameters()) ==
        "0.weight[4,3,3,3] 1.weight[4] 1.bias[4] 3.gain[] 3.body.weight[2,16] 3.body.bias[2] ");
  CHECK(names(net.state()) == "1.running_mean[4] 1.running_var[4] 1.num_batches_tracked[] ");
  CHECK(net[3].parameter("gain") == net.parameter("3.gain"));
  CHECK_FAILS("no parameter '3.gian'", net.parameter("3.gian"));
  CHECK_FAILS("no layer '4'", net[4]);
}

TEST_CASE("an error names the user's line and the layer, and creates no parameter") {
  const Sequential net{Linear(4), Sequential{ReLU(), Conv2d(2)}};
  const Var x = Graph().input("x", {5, 3});
  CHECK_FAILS(message("layer_test.cpp:", __LINE__, ": layer 1.1: a 2-D layer needs 4 axes"), net(x));
  CHECK(!net.parameter("0.weight").has_value());
  CHECK(x.graph().updates().empty());
}

TEST_CASE("copies share parameters, and clones do not") {
  const Linear shared(3);
  const Sequential net{shared, Tanh(), shared};
  const Tensor x = randn({2, 3}, 1);
  const Results original = run_layer(net, {x});
  CHECK(net.parameters().size() == 2);
  const Layer clone = net.clone();
  CHECK(clone.parameters().size() == 2);
  shared.parameter("weight").set(zeros({3, 3}));
  CHECK(near(run_layer(clone, {x}), original, 0));
  CHECK(!near(run_layer(net, {x}), original, 1e-3));
}

TEST_CASE("initial values follow the seed and the name, and not the dtype") {
  const auto first_weights = [](std::uint64_t seed, DType dtype, const char* path) {
    const Sequential net{Linear(3), Linear(3)};
    net(Graph(Phase::train, {.seed = seed}).input("x", {1, 3}, dtype));
    return net.parameter(path).value().to(DType::f32);
  };
  CHECK(first_weights(1, DType::f32, "0.weight") == first_weights(1, DType::f64, "0.weight"));
  CHECK(first_weights(1, DType::f32, "0.weight") != first_weights(2, DType::f32, "0.weight"));
  CHECK(first_weights(1, DType::f32, "0.weight") != first_weights(1, DType::f32, "1.weight"));
}

TEST_CASE("a member that is not listed would never be trained, so it is an error") {
  const Layer layer = Forgetful{Linear(2)};
  CHECK_FAILS("members() does not list", layer(Graph().input("x", {1, 2})));
  const Sequential owner{Linear(2)};
  const Parameter gain(ones({}));
  const Layer borrows_layer = [&](const Var& x) { return owner[0](x); };
  const Layer borrows_parameter = [&](const Var& x) { return x * x.graph().parameter(gain); };
  CHECK_FAILS("members() does not list", Sequential{borrows_layer}(Graph().input("x", {1, 2})));
  CHECK_FAILS("members() does not list", borrows_parameter(Graph().input("x", {1, 2})));
  CHECK_FALSE(owner.parameter("0.weight").has_value());
}

TEST_CASE("a switch that two layers share is shared in a clone") {
  struct Switched {
    Switch setting;
    void members(Members& list) { list("setting", setting); }
    static Var forward(const Var& x) { return x; }
  };
  const Switch shared;
  const auto switches = Sequential{Switched{shared}, Switched{shared}}.clone().switches();
  switches[0].second.set(true);
  CHECK(switches[1].second.on());
  CHECK_FALSE(shared.on());
}

TEST_CASE("one call can override the graph's phase") {
  const Dropout layer(0.5);
  const Var x = Graph(Phase::train).constant(ones({100}));
  CHECK(evaluate(layer(x, Phase::inference)) == ones({100}));
  CHECK(evaluate(layer(x)) != ones({100}));
}

TEST_CASE("a program refuses to run after its layer was frozen") {
  const BatchNorm layer;
  Program program = compile(layer(Graph().constant(randn({4, 2}, 1))));
  layer.freeze();
  CHECK_FAILS("compile it again", program.fprop());
}

TEST_CASE("options that make no sense are refused at construction") {
  CHECK_FAILS("at least one output", Linear(0));
  CHECK_FAILS("stride must be at least 1", Conv2d(4, {.stride = 0}));
  CHECK_FAILS("groups", Conv2d(4, {.groups = 3}));
  CHECK_FAILS("kernel size must be at least 1", MaxPool2d(0));
  CHECK_FAILS("[0, 1)", Dropout(1));
  CHECK_FAILS("[0, 1)", Dropout(-0.1));
  CHECK_FAILS("at least one group", GroupNorm(0));
}

TEST_CASE("a summary lists each call, counts shared parameters once, and leaves the model alone") {
  const Linear shared(4);
  const Sequential net = Sequential::named(
      {{"in", Embedding(10, 4)}, {"block", Residual(shared, shared)}, {"norm", LayerNorm()}, {"last", [](const Var& x) {
                                                                                                return -x;
                                                                                              }}});
  net.layer("in").freeze();
  CHECK(summary(net, Types{{DType::i64, {2, 3}}}) ==
        "layer           kind        output      parameters\n"
        "                Sequential  f32[2,3,4]\n"
        "in              Embedding   f32[2,3,4]          40\n"
        "block           Residual    f32[2,3,4]\n"
        "block.body      Linear      f32[2,3,4]          20\n"
        "block.shortcut  Linear      f32[2,3,4]\n"
        "norm            LayerNorm   f32[2,3,4]           8\n"
        "last            function    f32[2,3,4]\n"
        "28 trainable parameters, 40 frozen, 0 of running state\n");
  CHECK_FAILS("no shape yet", net.parameters());
}

TEST_CASE("a model of the other layers has PyTorch's shapes and true gradients") {
  const Sequential net{Reshape({2, 2, 2}),
                       ConvTranspose2d(4, {.stride = 2, .padding = 1, .groups = 2}, 1),
                       PReLU({.axis = 1}),
                       SpatialDropout(0.25),
                       Upsample(2),
                       GELU(),
                       Residual(Sequential{Conv2d(4, {.padding = 1}), ELU()}),
                       SiLU(),
                       GlobalAveragePool(),
                       LeakyReLU(),
                       Softplus(),
                       Softmax(),
                       LogSoftmax()};
  CHECK(run_layer(net, {randn({3, 8}, 1)}).y.shape() == Shape{3, 4});
  CHECK(names(net.parameters()).starts_with("1.weight[2,2,3,3] 1.bias[4] 2.weight[4] 6.body.0.weight[4,4,3,3]"));
  const GradientReport report = check_gradients(net, {randn({3, 8}, 1)});
  CHECK_MESSAGE(report, report);
  CHECK_FAILS("give it a shortcut", run_layer(Residual(Linear(1)), {zeros({2, 3})}));
}

TEST_CASE("spatial dropout takes whole channels") {
  const Var y = SpatialDropout(0.5)(Graph().constant(ones({20, 20, 3})));
  CHECK(evaluate(min(y, {2})) == evaluate(max(y, {2})));
  CHECK(evaluate(mean(y)).item() == doctest::Approx(1).epsilon(0.1));
}

TEST_CASE("initializers") {
  const Type filters{DType::f64, {200, 50, 2}};
  const auto variance_of = [&](const Initializer& initializer) {
    return 1e3 * evaluate(variance(Graph().constant(initializer(filters, 1)))).item();
  };
  for (const Initializer& glorot : {init::glorot_uniform(), init::glorot_normal()})
    CHECK(variance_of(glorot) == doctest::Approx(4).epsilon(0.03));
  for (const Initializer& he : {init::he_uniform(), init::he_normal()})
    CHECK(variance_of(he) == doctest::Approx(20).epsilon(0.03));
  for (const Shape& shape : {Shape{2, 3, 2}, Shape{7, 1, 2}}) {
    const Var w = flatten(Graph().constant(init::orthogonal(2)({DType::f64, shape}, 1)));
    CHECK(near(evaluate(shape[0] == 2 ? matmul(w, transpose(w)) : matmul(transpose(w), w)), {4, 0, 0, 4}, 1e-14));
  }
  const Linear copied(1, {.bias = false, .initializer = init::copy(tensor({1, 2}, {3, 4}))});
  CHECK_FAILS("gave f32[1,2], not f32[1,3]", run_layer(copied, {ones({1, 3})}));
  CHECK(run_layer(copied, {ones({1, 2}, DType::f64)}).y.item() == 7);
}

TEST_CASE("a struct with forward is checked and called as a layer, and a wrong count of inputs names it") {
  struct Mixer {
    Layer inner;
    void members(Members& list) { list("inner", inner); }
    Var forward(Var a, Var b, Var c) const {
      a += b;
      a *= c;
      a -= 1;
      a /= 2;
      return inner(a);
    }
  };
  const GradientReport report = check_gradients(Mixer{Linear(2)}, {randn({3}, 1), randn({3}, 2), randn({3}, 3)});
  CHECK(report);
  CHECK(report.inputs.back().name.find("inner.bias") != std::string::npos);
  const Layer mixer = Mixer{Sequential{}};
  const Var x = Graph().constant(full({}, 3));
  CHECK(evaluate(mixer(x, x, x)).item() == 8.5);
  CHECK_FAILS("Mixer does not take 1 input", mixer(x));
  CHECK_FAILS("The layer has: inner", mixer.layer("outer"));
  CHECK(Predictor(mixer).call({ones({1}), ones({1}), full({1}, 2)})[0].item() == 1.5);
}

TEST_CASE("a kernel size cannot be taken for a kernel and a stride") {
  constexpr auto takes_pair = []<class L>(const L*) { return requires { L(8, {5, 5}); }; };
  CHECK_FALSE(takes_pair(static_cast<Conv2d*>(nullptr)));
  CHECK_FALSE(takes_pair(static_cast<ConvTranspose2d*>(nullptr)));
  CHECK(Conv2d(8, {.kernel = {5, 5}})(Graph().input("x", {1, 1, 10, 10})).shape() == Shape{1, 8, 6, 6});
}

TEST_CASE("layers of one's own nest, as the manual shows") {
  struct Inner {
    explicit Inner(Index width) : out(Linear(width)) {}
    Layer out;

    void members(Members& list) { list("out", out); }
    Var forward(const Var& x) const { return out(x); }
  };
  struct Outer {
    Index width;
    Layer inner = Inner{width};

    void members(Members& list) { list("inner", inner); }
    Var forward(const Var& x) const { return inner(x); }
  };
  const Layer outer = Outer{4};
  CHECK(run_layer(outer, {ones({2, 3})}).y.shape() == Shape{2, 4});
  CHECK(outer.parameter("inner.out.weight").value().shape() == Shape{4, 3});
}

TEST_CASE("several threads may make the first call of a model, and one of them may fail") {
  const auto make = [] {
    const auto slowly = [](const Initializer& initializer) {
      return [=](const Type& type, std::uint64_t seed) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
        return initializer(type, seed);
      };
    };
    const auto check_width = [](const Var& x) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      require(x.size(0) == 2, "a late error");
      return x;
    };
    return Sequential{Linear(8, {.initializer = slowly(init::he_normal())}), BatchNorm(), check_width, Linear(2)};
  };
  const Tensor x = randn({2, 3}, 1);
  const Tensor expected = Predictor(make())(x);
  for (int round = 0; round < 20; ++round) {
    const Layer net = make();
    auto failing = std::async(std::launch::async, [&] { Predictor{net}(ones({3, 5})); });
    std::array<std::future<Tensor>, 4> calls;
    for (auto& call : calls) call = std::async(std::launch::async, [&] { return Predictor(net)(x); });
    for (auto& call : calls) CHECK(call.get() == expected);
    CHECK_THROWS_AS(failing.get(), Error);
  }
}
