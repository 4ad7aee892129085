// Exported models and training steps, and what a user of the files can count on.
#include "harness.hpp"

namespace {

Exported training_step(const Layer& net, const Optimizer& optimizer, const Type& input) {
  const Graph graph(Phase::train);
  const Var x = graph.input("x", input.shape, input.dtype);
  const Var labels = graph.input("labels", {input.shape[0]}, DType::i64);
  const Var logits = net(x);
  const Vars outputs{softmax_cross_entropy(logits, labels), logits};
  return {outputs, optimizer.minimize(outputs, net.parameters())};
}

struct Opaque {
  static Types setup(const Types& inputs) { return {inputs[0]}; }
  static void fprop(Forward<float> call) {
    for (std::size_t i = 0; i < call.x().size(); ++i) {
      require(call.x()[i] < 100, "too large");
      call.y()[i] = 2 * call.x()[i];
    }
  }
};

struct WithCode : Opaque {
  static std::string c_code(const Types& inputs) {
    return message("for (int i = 0; i < ", inputs[0].size(),
                   "; ++i) {\n if (x0[i] >= 100) return 1;\n y0[i] = 2 * x0[i];\n}");
  }
};

struct WithLowering : Opaque {
  static Vars lower(const Vars& inputs) { return {2 * inputs[0]}; }
};

}  // namespace

TEST_CASE("an exported training step follows the library's for 100 steps, and a bad batch changes nothing") {
  const CustomOptimizer lion({.rate = 1e-3, .state = {"average"}}, [](ParameterStep& p) {
    Var& average = p.state("average");
    p.weights -= p.rate * tanh(0.9 * average + 0.1 * p.gradient);
    average = 0.99 * average + 0.01 * p.gradient;
  });
  const std::vector<Optimizer> optimizers{
      Sgd({.rate = 0.05}),
      Sgd({.momentum = 0.9, .nesterov = true, .weight_decay = 0.01}, {.clip_norm = 0.5}),
      RmsProp({.rate = 1e-3, .momentum = 0.5, .weight_decay = 0.01}, {.groups = {{"*.bias", 2, 0}}}),
      Adam({.weight_decay = 0.01}, {.accumulate = 3, .clip_value = 0.1}),
      AdamW({.weight_decay = 0.1}),
      lion};
  for (const auto& [dtype, tolerance] : {std::pair(DType::f64, 1e-10), std::pair(DType::f32, 1e-4)}) {
    std::vector<Exported> functions;
    std::vector<CCall> calls;
    for (const Optimizer& optimizer : std::span(optimizers).subspan(dtype == DType::f64 ? 0 : 4)) {
      const Sequential net{Linear(9, {.bias = false}), BatchNorm(), Tanh(), Dropout(0.2), Linear(3)};
      const std::size_t learn = functions.size();
      functions.push_back(training_step(net, optimizer, {dtype, {6, 4}}));
      functions.emplace_back(Vars{net(Graph(Phase::inference).input("x", {1, 4}, dtype))});
      for (std::uint64_t step = 0; step < 100; ++step) {
        if (step == 40) calls.push_back({learn, {randn({6, 4}, 0, dtype), full({6}, 3, DType::i64)}});
        if (step == 50) calls.push_back({learn, {full({6, 4}, inf, dtype), zeros({6}, DType::i64)}});
        calls.push_back({learn, {randn({6, 4}, step, dtype), rand_integers({6}, 3, step)}});
      }
      calls.push_back({learn + 1, {randn({1, 4}, 0, dtype)}});
    }
    const std::vector<CResult> results =
        check_against_library(functions, calls, tolerance, c_compilers({dtype == DType::f64 ? "sanitized" : "native"}));
    CHECK(results[40].status == 1);
    CHECK(results[51].status == 2);
    CHECK(results[101].status == 0);
  }
}

TEST_CASE("an export is the step as it was compiled, and leaves the graph alone") {
  double push = 0.1;
  const Random noise(1);
  const CustomOptimizer noisy({}, [&](ParameterStep& p) {
    p.weights -= push * (p.gradient + noise.normal(p.weights.graph(), p.weights.shape()));
  });
  std::vector<Exported> functions;
  for (const Optimizer& optimizer : std::vector<Optimizer>{noisy, Sgd()}) {
    const Linear net(3);
    const Graph& graph = functions.emplace_back(training_step(net, optimizer, {DType::f32, {2, 4}})).inputs[0].graph();
    graph.update(net.parameter("bias"), graph.constant(ones({3})));
  }
  push = 5;
  const Id nodes = functions[1].inputs[0].graph().node_count();
  const std::vector batch{randn({2, 4}, 1), rand_integers({2}, 3, 1)};
  check_against_library(functions, {{0, batch}, {0, batch}, {0, batch}, {1, batch}, {1, batch}}, 1e-5);
  CHECK(functions[1].inputs[0].graph().node_count() == nodes);
}

TEST_CASE("a trainer's step, and a program with wrt") {
  Trainer trainer(Linear(2), SquaredError(), Adam());
  const std::vector batch{randn({3, 4}, 1), randn({3, 2}, 2)};
  trainer.step({batch[0], batch[1]});
  const CFiles step(trainer.program(), {batch[0].type(), batch[1].type()}, {{DType::f64, {}}});
  for (const CResult& found : step.run({{0, batch}, {0, batch}}))
    CHECK(near(found.outputs[0], {trainer.step({batch[0], batch[1]})}));

  const Var x = Graph().input("x", {2});
  const CFiles both(compile(x * x, {.wrt = x}), {x.type(), x.type()}, {x.type(), x.type()});
  CHECK(both.run({{0, {tensor({2}, {2, 3}), tensor({2}, {1, 10})}}})[0].outputs ==
        std::vector{tensor({2}, {4, 9}), tensor({2}, {4, 60})});
}

TEST_CASE("networks of each kind train in C") {
  const auto last = [](const Var& x) { return select(x, 1, -1); };
  const std::vector<std::pair<Layer, Type>> networks{
      {Sequential{Conv2d(4), SpatialBatchNorm(), ReLU(), MaxPool2d(2), Flatten(), Linear(3)},
       {DType::f64, {2, 1, 6, 6}}},
      {Sequential{LSTM(3, {.bidirectional = true}), GRU(3, {.output = RecurrentOutput::last, .recompute = true})},
       {DType::f64, {2, 5, 2}}},
      {Sequential{Embedding(50, 4), [](const Var& x) { return cast(x, DType::f64); }, TransformerEncoderLayer(2, 5),
                  last},
       {DType::i64, {2, 3}}}};
  std::vector<Exported> functions;
  std::vector<CCall> calls;
  for (const auto& [net, type] : networks) {
    for (std::uint64_t step = 0; step < 4; ++step) {
      const Tensor x =
          type.dtype == DType::i64 ? rand_integers(type.shape, 50, step) : randn(type.shape, step, type.dtype);
      calls.push_back({functions.size(), {x, rand_integers({2}, 3, step)}});
    }
    functions.push_back(training_step(net, Sgd({.rate = 0.1}), type));
  }
  calls.insert(calls.end() - 1, {2, {full({2, 3}, 50, DType::i64), zeros({2}, DType::i64)}});
  CHECK(check_against_library(functions, calls, 1e-6).end()[-2].status == 1);
}

TEST_CASE("an exported stream goes on from block to block, until attention has no room") {
  const Sequential net{GRU(8), LSTM(4), TransformerEncoderLayer(2, 5, {.causal = true}), Linear(1)};
  const Type block{DType::f32, {1, 2, 3}};
  const CFiles files(net, {block}, {{DType::f32, {1, 2, 1}}}, {.stream = true, .longest_stream = 8});
  std::vector<CCall> calls;
  for (std::uint64_t step = 0; step < 5; ++step) calls.push_back({0, {randn(block.shape, step)}});
  for (const std::string& compiler : c_compilers()) {
    Predictor stream(net, {.stream = true});
    const std::vector<CResult> found = files.run(calls, compiler);
    for (std::size_t step = 0; step < 4; ++step) CHECK(agree(found[step], {0, {stream(calls[step].inputs[0])}}, 1e-5));
    CHECK(found[4].status == 1);
  }
}

TEST_CASE("an exported model masks its padding") {
  constexpr Layout layout = Layout::channels_last;
  const Sequential net{Conv1d(4, {.stride = 2, .padding = 1, .layout = layout}), GroupNorm(2, {.layout = layout}),
                       MaxPool1d(2, {.round_up = true, .layout = layout}), GRU(3), GlobalAveragePool(layout)};
  const Tensor alone = randn({5, 2}, 1);
  const Tensor expected = Predictor(net)(alone.reshaped({1, 5, 2}));
  const CFiles files(net, {{DType::f32, {1, 12, 2}}, {DType::i64, {1}}}, {expected.type()});
  CHECK(near(files.run({{0, pad_sequences({alone}, 12)}})[0].outputs[0], expected, 1e-5));
}

TEST_CASE("plain SGD moves only the rows of a table that a batch names, and needs no memory for the others") {
  for (const Sgd& optimizer : {Sgd({.rate = 0.1}), Sgd({.rate = 0.1}, {.clip_norm = 0.01})}) {
    const Sequential net{Embedding(2000, 20), Flatten(), Linear(3)};
    std::vector<Exported> functions;
    functions.push_back(training_step(net, optimizer, {DType::i64, {2, 9}}));
    CHECK(CFiles(functions).number("MODEL_MEMORY_BYTES") < 1.25 * 2000 * 20 * 4);
    std::vector<CCall> calls;
    for (std::uint64_t step = 0; step < 8; ++step) {  // rows come again, within a batch too, and so does the last
      const Tensor words = rand_integers({2, 9}, 12, step);
      const auto word = [&](Index i) { return step == 5 ? 2000 : 1999 - 100 * words.at(i); };
      calls.push_back({0, {generate(words.type(), word), rand_integers({2}, 3, step)}});
    }
    CHECK(check_against_library(functions, calls, 1e-6)[5].status == 1);
  }
}

TEST_CASE("a Jacobian's zeros and ones take no arithmetic, and other zeros keep NaN") {
  const Var x = Graph(Phase::inference).input("x", {4}, DType::f64);
  const Vars part = split_evenly(x, 0, 4);
  const Var y = concatenate({part[1], part[2] * part[3], sin(part[0]), part[0] * 0}, 0);
  std::vector<Exported> functions;
  functions.emplace_back(Vars{y, jacobian(y, x)});
  const std::string text = CFiles(functions).text();
  const std::string step = text.substr(text.find("_step0("));
  CHECK(step.find("_step1(") == std::string::npos);
  CHECK(step.find(" + v") == std::string::npos);
  check_against_library(functions, {{0, {randn({4}, 1, DType::f64)}}}, 1e-15, c_compilers());
  const Tensor found = CFiles(functions).run({{0, {tensor({4}, {inf, 1, 2, 3}, DType::f64)}}})[0].outputs[0];
  CHECK(std::isnan(found.at(3)));
}

TEST_CASE("Winograd's method in C can be turned off, and takes no code for each image") {
  const Conv2d layer(16);
  const Types images{{DType::f32, {100, 16, 16, 16}}};
  const std::string text = CFiles(layer, images, {}).text();
  CHECK(text.find("Winograd") != std::string::npos);
  CHECK(text.size() < 3 * CFiles(layer, {{DType::f32, {1, 16, 16, 16}}}, {}).text().size());
  CHECK(CFiles(layer, images, {}, {.winograd = false}).number("MODEL_CONSTANT_BYTES") == (16 * 9 + 1) * 16 * 4);
  const Var y = layer(Graph(Phase::inference).input("x", images[0].shape));
  CHECK(CFiles(compile(y, {.device = {.winograd = false}}), {}, {}).text().find("Winograd") == std::string::npos);
}

TEST_CASE("attention in C never holds all its weights") {
  const auto attend = [](const Var& x) { return attention(x, x, x, {.causal = true, .heads = 2}); };
  const CFiles files(Sequential{attend}, {{DType::f32, {1, 2000, 8}}}, {});
  CHECK(files.number("MODEL_MEMORY_BYTES") + files.number("MODEL_CONSTANT_BYTES") < 2000 * 2000 / 2);
}

TEST_CASE("a Jacobian, a Hessian, draws, and state that swaps") {
  const Var x = Graph(Phase::inference).input("x", {3}, DType::f64);
  const Var y = Sequential{Linear(8), Tanh(), Linear(2)}(x);
  const Graph graph;
  const Parameter a(randn({4}, 1), Role::state);
  const Parameter b(randn({4}, 2), Role::state);
  const Var old_a = graph.parameter(a);
  const Var old_b = graph.parameter(b);
  graph.update(a, old_b * 2);
  graph.update(b, slice(old_a, 0, {.step = -1}) + old_b);
  const Random random(3);
  std::vector<Exported> functions;
  functions.emplace_back(Vars{y, jacobian(y, x), hessian(y, x), x});
  functions.emplace_back(Vars{old_a, random.uniform(graph, {5}), random.normal(graph, {5}), random.categorical(old_b)});
  check_against_library(functions, {{0, {randn({3}, 1, DType::f64)}}, {1, {}}, {1, {}}, {1, {}}}, 1e-7);
}

TEST_CASE("weights come back bit for bit") {
  const Stream bits(1);
  const Tensor narrow = generate({DType::f32, {4000}}, [&](Index i) {
    return std::bit_cast<float>(static_cast<std::uint32_t>(bits.bits(i)) & (i % 2 == 0 ? 0xff7fffffU : 0x80ffffffU));
  });
  const Tensor wide =
      generate({DType::f64, {4000}}, [&](Index i) { return std::bit_cast<double>(bits.bits(i) & ~(1ULL << 52)); });
  const Graph graph;
  std::vector<Exported> functions;
  functions.emplace_back(Vars{graph.constant(narrow), graph.constant(wide)});
  for (const std::string& compiler : c_compilers())
    CHECK(CFiles(functions).run({{0, {}}}, compiler)[0].outputs == std::vector{narrow, wide});
}

TEST_CASE("the file is small, with a loop for a scan and no state for fixed weights") {
  const GRU layer(16);
  const CFiles files(layer, {{DType::f32, {1, 1000, 2}}}, {});
  CHECK(files.text().size() < 1.2 * CFiles(layer, {{DType::f32, {1, 100, 2}}}, {}).text().size());
  CHECK(files.text().find("for (int t0 = 0; t0 < 1000; ++t0)") != std::string::npos);

  const CFiles plain(Sequential{Linear(32), BatchNorm(), ReLU(), Linear(32)}, {{DType::f32, {1, 16}}}, {});
  CHECK(plain.number("MODEL_MEMORY_BYTES") == 32 * 4 + 64);
  CHECK(plain.number("MODEL_CONSTANT_BYTES") == (17 + 33) * 32 * 4);
  CHECK(plain.text().find("layer 3: matmul+add */") != std::string::npos);

  CHECK(CFiles(AveragePool2d(2), {{DType::f32, {1, 1, 64, 64}}}, {}).number("MODEL_CONSTANT_BYTES") == 0);

  std::vector<Exported> step;  // the weights, their gradients and Adam's two averages, and little else
  step.push_back(training_step(Linear(100), Adam(), {DType::f32, {1, 100}}));
  CHECK(CFiles(step).number("MODEL_MEMORY_BYTES") < 4.5 * 100 * 100 * 4);
  step.push_back(training_step(Linear(2), Sgd(), {DType::f32, {1, 2}}));
  CHECK(CFiles(step).text("model.h").find("double rate2[1];") != std::string::npos);
}

TEST_CASE("names are never code") {
  // NOLINTNEXTLINE(misc-misleading-bidirectional): that is one of the things tried
  const std::string hostile = "*/ #error /* \\\n#error ?\?/\n\"$ \xe2\x80\xae %s memory";
  const Parameter count = Parameter(zeros({}), Role::setting).named(hostile);
  const Layer counter = [&](const Var& x) {
    x.graph().update(count, x.graph().parameter(count) + 1);
    return print(x, hostile) + x.graph().parameter(count);
  };
  const Type type{DType::f32, {1, 2}};
  const CFiles files(Sequential::named({{hostile, Linear(2)}, {"counter", counter}}), {type}, {type},
                     {.input_names = {hostile}, .output_names = {hostile}});
  for (const std::string& compiler : c_compilers()) CHECK(files.run({{0, {Tensor(type)}}}, compiler)[0].status == 0);

  const ScratchFolder folder;
  export_c(ReLU(), {type}, folder.path() / "a\"\n#error.c", {.name = "a"});
  CHECK_FAILS("with the option name", export_c(ReLU(), {type}, folder.path() / "my-model.c"));
  CHECK_FAILS("no shape yet", export_c(Linear(1), {type}, folder.path() / "a.c"));
  CHECK_FAILS("a number for each -1", export_c(ReLU(), {{DType::f32, {-1, 2}}}, folder.path() / "a.c"));
  CHECK(std::filesystem::exists(folder.path() / "a\"\n#error.h"));
  CHECK_FAILS("a C name is", export_c(ReLU(), {type}, folder.path() / "a.c", {.name = "my-model"}));
  CHECK_FAILS("must end in .c", export_c(ReLU(), {type}, folder.path() / "a.h"));
  CHECK_FAILS("input_names is 2, and that of the inputs is 1",
              export_c(ReLU(), {type}, folder.path() / "a.c", {.input_names = {"a", "b"}}));
  const Program program = compile(Graph().input("x", {1}));
  CHECK_FAILS("a_init is taken", export_c({{"init", program}}, folder.path() / "a.c"));
  CHECK_FAILS("size_t is taken", export_c({{"t", program}}, folder.path() / "a.c", {.name = "size"}));
  CHECK(!std::filesystem::exists(folder.path() / "a.c"));
}

TEST_CASE("the files hide nothing of the C library, and need no flag under MSVC") {
  const Type type{DType::f32, {1, 2}};
  const ScratchFolder folder;
  for (const char* name : {"features.c", "math.c", "string.c", "Signal.c"})
    CHECK_FAILS("give the file another name", export_c(ReLU(), {type}, folder.path() / name, {.name = "a"}));
  CHECK_FAILS("has a function sem_init", export_c(ReLU(), {type}, folder.path() / "sem.c"));
  CHECK(std::filesystem::is_empty(folder.path()));

  const std::string like_msvc = "-D_MSC_VER=1930 -Drestrict=@";  // whose default C lacks that keyword
  CHECK(CFiles(Linear(2), {type}, {type}).run({{0, {Tensor(type)}}}, "plain", like_msvc)[0].status == 0);
}

TEST_CASE("a custom op exports through its lowering or its code, and all others are listed") {
  const Var x = Graph().input("x", {3});
  std::vector<Exported> functions;
  functions.emplace_back(
      Vars{apply(WithCode(), x) + apply(WithLowering(), x) * apply(Opaque(), x.graph().constant(ones({3})))});
  CHECK_FAILS("Opaque", CFiles(functions));  // without ==, it is not known to give the same each time

  functions[0] = Exported({apply(WithCode(), x) + apply(WithLowering(), x)});
  CHECK(check_against_library(functions, {{0, {randn({3}, 1)}}, {0, {full({3}, 100)}}}, 0)[1].status == 1);

  const Layer opaque = [](const Var& v) { return apply(Opaque(), v); };
  const auto two = [&] { CFiles(Sequential{opaque, ReLU(), Sequential{opaque}}, {x.type()}, {}); };
  CHECK(fails_with("layer 0: Opaque\n", two));
  CHECK(fails_with("layer 2.0: Opaque", two));
}
