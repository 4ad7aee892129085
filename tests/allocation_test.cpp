// Counts every heap allocation of the process, by standing in front of glibc's.
#include <malloc.h>
#include <unistd.h>

#include <atomic>
#include <cotan/io/onnx.hpp>
#include <fstream>

#include "support.hpp"

namespace {
std::atomic<Index> allocations{0};
}

// NOLINTBEGIN(bugprone-reserved-identifier, readability-inconsistent-declaration-parameter-name)
extern "C" {
void* __libc_malloc(std::size_t size);
void* __libc_calloc(std::size_t count, std::size_t size);
void* __libc_realloc(void* block, std::size_t size);
void* __libc_memalign(std::size_t alignment, std::size_t size);

void* malloc(std::size_t size) noexcept { return ++allocations, __libc_malloc(size); }
void* calloc(std::size_t count, std::size_t size) noexcept { return ++allocations, __libc_calloc(count, size); }
void* realloc(void* block, std::size_t size) noexcept { return ++allocations, __libc_realloc(block, size); }
void* memalign(std::size_t alignment, std::size_t size) noexcept {
  return ++allocations, __libc_memalign(alignment, size);
}
void* aligned_alloc(std::size_t alignment, std::size_t size) noexcept { return memalign(alignment, size); }
int posix_memalign(void** block, std::size_t alignment, std::size_t size) noexcept {
  *block = memalign(alignment, size);
  return *block != nullptr ? 0 : ENOMEM;
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-inconsistent-declaration-parameter-name)

namespace {

Index allocations_when_warm(const std::function<void()>& step) {
  const Index cold = allocations;
  step();
  step();
  const Index warm = allocations;
  REQUIRE(cold > 0);  // or the counting is not in place
  for (int i = 0; i < 3; ++i) step();
  return allocations - warm;
}

double megabytes_in_use() { return static_cast<double>(mallinfo2().uordblks + mallinfo2().hblkhd) / 1e6; }

double resident_megabytes() {
  double pages = 0;
  std::ifstream("/proc/self/statm") >> pages >> pages;
  return pages * static_cast<double>(sysconf(_SC_PAGESIZE)) / 1e6;
}

struct Double {
  static Types setup(const Types& inputs) { return inputs; }
  static void fprop(Forward<float> call) {
    std::ranges::transform(call.x(), call.y().begin(), [](float x) { return 2 * x; });
  }
  static void bprop(Backward<float> call) {
    std::ranges::transform(call.dy(), call.dx().begin(), [](float dy) { return 2 * dy; });
  }
};

Layer every_kind_of_layer() {
  return Sequential{Conv2d(4),
                    BatchNorm({.variant = Renorm{2, 1}}),
                    AveragePool2d(3, {.stride = 1}),
                    Dropout(0.2),
                    make_cnn(),
                    [](const Var& x) { return apply(Double{}, tanh(x)); }};
}

}  // namespace

TEST_CASE("the counter sees an allocation") {
  CHECK(allocations_when_warm([] { CHECK(zeros({4}).size() == 4); }) >= 3);
}

TEST_CASE("a warm training step allocates nothing") {
  const Dataset batch(randn({16, 1, 20, 20}, 1), rand_integers({16}, 10, 2));
  for (const int threads : {1, 2}) {
    for (const Optimizer& optimizer : {Optimizer(Sgd({.momentum = 0.9})), Optimizer(Adam())}) {
      Trainer trainer(every_kind_of_layer(), SoftmaxCrossEntropy(), optimizer, {.device = {.threads = threads}});
      CHECK(allocations_when_warm([&] {
              optimizer.set_rate(optimizer.rate() * 0.9);
              trainer.step(batch);
            }) == 0);
    }
  }
}

TEST_CASE("a warm fprop and bprop by hand allocate nothing") {
  const Layer net = every_kind_of_layer();
  const Var x = Graph().input("x", {8, 1, 20, 20});
  const Var y = net(x);
  Program program = compile(y, {.wrt = x});
  const Tensor images = randn(x.shape(), 1);
  double total = 0;
  CHECK(allocations_when_warm([&] {
          program.set(x, images);
          program.fprop();
          program.bprop();
          total += program.borrow<float>(y)[0] + program.borrow_gradient<float>(x)[0];
        }) == 0);
  CHECK(std::isfinite(total));
}

TEST_CASE("a warm predictor allocates nothing from span to span") {
  Predictor predictor(every_kind_of_layer(), {.device = {.threads = 1}});
  const std::vector<float> input = randn({400}, 1).to_vector<float>();
  std::array<float, 10> output{};
  CHECK(allocations_when_warm([&] { predictor.run({1, 1, 20, 20}, input, output); }) == 0);
}

TEST_CASE("loops and attention allocate nothing, in training or in a stream") {
  const Sequential model{Embedding(9, 8), LSTM(64), Conv1d(8, {.layout = Layout::channels_last, .causal = true}),
                         TransformerEncoderLayer(2, 8, {.causal = true, .rotary = RotaryOptions()}), Linear(9)};
  const Dataset batch(rand_integers({16, 20}, 9, 1), rand_integers({16, 20}, 9, 2));
  Trainer trainer(model, SoftmaxCrossEntropy({.ignore = 0}), Adam(), {.device = {.threads = 2}});
  CHECK(allocations_when_warm([&] { trainer.step(batch); }) == 0);

  Predictor predictor(model, {.device = {.threads = 1}, .stream = true});
  const std::array<Index, 3> tokens{1, 2, 3};
  std::array<float, 27> scores{};
  CHECK(allocations_when_warm([&] {
          predictor.run({{{1, 3}, tokens}}, {scores});
          predictor.run({{{1, 1}, std::span(tokens).first(1)}}, {std::span(scores).first(9)});
          predictor.reset_stream();
        }) == 0);
}

TEST_CASE("after its largest block, a stream takes any size without allocating") {
  const auto swap = [](const Var& x) { return transpose(x); };
  const Sequential model{Conv1d(4, {.dilation = 20, .causal = true}),
                         BatchNorm(),
                         swap,
                         GRU(4),
                         SinusoidalPositions(),
                         MultiheadAttention(2, {.causal = true, .window = 9}),
                         [](const Var& x) { return cumsum(x, 1); }};
  Predictor predictor(model, {.device = {.threads = 1}, .stream = true});
  std::vector<float> in(200);
  std::vector<float> out(400);
  const auto run = [&](Index steps) {
    predictor.run({1, 2, steps}, std::span(in).first(2 * steps), std::span(out).first(4 * steps));
  };
  run(50);
  Index before = allocations;
  for (Index steps = 0; steps <= 50; ++steps) run(steps * 7 % 51);
  predictor.reset_stream();
  CHECK(allocations == before);
  run(90);
  before = allocations;
  for (Index steps = 90; steps >= 0; --steps) run(steps);
  CHECK(allocations == before);
}

TEST_CASE("nor do a solver's Jacobian and Hessian, a rule of the user's, or an average") {
  const Layer net = Sequential{Linear(64), Tanh(), Linear(64), Tanh(), Linear(12)};
  const Var x = Graph().input("x", {12}, DType::f64);
  const Var y = net(x);
  const Vars outputs{jacobian(y, x), hessian(y, x), cumsum(top_k(y, 3).values, 0)};
  Program derivatives = compile(outputs);
  const CustomOptimizer rule({.state = {"m"}},
                             [](ParameterStep& p) { p.weights -= p.rate * sign(p.state("m") += p.gradient); });
  Program step = rule.minimize(sum(y), net.parameters());
  const WeightAverage average(net);
  const Parameters parameters = net.parameters();
  const std::vector<double> flat = parameters_to_vector(parameters);
  std::array<double, 12> point{};
  CHECK(allocations_when_warm([&] {
          vector_to_parameters(flat, parameters);
          for (Program* program : {&derivatives, &step}) {
            program->set(x, std::span(point));
            program->fprop();
          }
          point[0] = derivatives.borrow<double>(outputs[1])[0];
          average.update();
        }) == 0);
}

TEST_CASE("nor do large factorizations and long transforms") {
  const Var a = Graph().input("a", {200, 200});
  const Var y = sum(solve(a, cholesky(matmul(a, transpose(a))))) + sum(rfft(a)) + sum(rfft(reshape(a, {-1})));
  Program program = compile({y, gradient(y, a)});
  program.set(a, randn(a.shape(), 1));
  CHECK(allocations_when_warm([&] { program.fprop(); }) == 0);
}

TEST_CASE("nor does a predictor whose weights change, through a view or not") {
  const Layer net = Sequential{Linear(8), BatchNorm(), Linear(2)};
  Predictor predictor(net, {.device = {.threads = 1}});
  const std::array<float, 4> input{1, 2, 3, 4};
  std::array<float, 2> output{};
  predictor.run({1, 4}, input, output);
  const View<float> view = net.parameter("0.weight").edit<float>();
  const Parameter bias = net.parameter("0.bias");
  const Tensor other = ones({8});
  CHECK(allocations_when_warm([&] {
          view[0] += 1;
          bias.set(other);
          predictor.run({1, 4}, input, output);
        }) == 0);
}

TEST_CASE("32 shapes of batch share one copy of the folded and packed weights") {
  const auto repeated = [](int count, const std::function<Layer()>& block) {
    std::vector<Layer> layers;
    std::generate_n(std::back_inserter(layers), count, block);
    return Sequential(layers);
  };
  // Each program has its graph and plan, and all of those together are smaller than one more copy.
  const auto growth = [](const auto& call) {
    call(1);
    const double before = megabytes_in_use();
    for (Index size = 2; size <= 32; ++size) call(size);
    return megabytes_in_use() - before;
  };
  const Layer mlp = repeated(16, [] { return Sequential{Linear(512), BatchNorm(), ReLU()}; });                 // 17 MB
  const Layer cnn = repeated(3, [] { return Sequential{Conv2d(384, {.padding = 1}), BatchNorm(), ReLU()}; });  // 16 MB
  const Device device{.threads = 1};
  Predictor dense(mlp, {.device = device});
  CHECK(growth([&](Index size) { dense(ones({size, 512})); }) < 17);
  Predictor convolving(cnn, {.device = device});
  CHECK(growth([&](Index size) { convolving(ones({1 + size % 4, 384, 1, 2 + size / 4})); }) < 16);

  const double with_one = megabytes_in_use();
  std::array others{Predictor(mlp, {.device = device}), Predictor(mlp, {.device = device})};
  for (Predictor& other : others) other(ones({1, 512}));
  CHECK(megabytes_in_use() - with_one < 17);

  mlp.freeze();
  Trainer trainer(Sequential{mlp, Linear(2)}, SquaredError(), Sgd(), {.device = device});
  CHECK(growth([&](Index size) {
          const Dataset batch(ones({size, 512}), ones({size, 2}));
          trainer.step(batch);
          trainer.evaluate(batch);
        }) < 2 * 17);
}

TEST_CASE("a program's estimate of its memory is near what it takes of the heap") {
  const Layer with_constant = [](const Var& x) { return x + slice(x.graph().constant(zeros({200000})), 0, {0, 5}); };
  const TransformerEncoderLayer block(/*heads=*/2, /*hidden=*/16, {.causal = true});
  for (const Layer& body : std::vector<Layer>{Linear(5), LSTM(8), Conv1d(4, {.layout = Layout::channels_last}),
                                              with_constant, Sequential{Linear(8), TransformerStack(block, 2)}}) {
    Trainer trainer(
        Sequential{Linear(5), body}, [](const Var& y, const Var&) { return mean(square(y)); }, Adam());
    const auto step = [&](Index steps) { trainer.step({ones({4, steps, 5}), ones({4})}); };
    step(20);
    const double before = megabytes_in_use();
    double estimate = 0;
    for (Index steps = 19; steps > 12; --steps) {
      step(steps);
      estimate += static_cast<double>(detail_::description_bytes(trainer.program())) / 1e6;
    }
    const double ratio = estimate / (megabytes_in_use() - before);
    CHECK((0.6 < ratio && ratio < 1.6));
  }
}

TEST_CASE("hundreds of small programs are all kept, and of large ones as many as fit in 256 MiB") {
  Predictor small(Linear(1), {.device = {.threads = 1}});
  const std::vector<float> x(300);
  std::vector<float> y(300);
  CHECK(allocations_when_warm([&] {
          for (Index rows = 1; rows <= 300; ++rows)
            small.run({rows, 1}, std::span(x).first(rows), std::span(y).first(rows));
        }) == 0);

  Predictor large([](const Var& rows) { return rows + slice(rows.graph().constant(zeros({1 << 23})), 0, {0, 1}); });
  const double before = megabytes_in_use();
  for (Index rows = 1; rows <= 12; ++rows) large(ones({rows}));  // 32 MiB each
  CHECK(megabytes_in_use() - before > 200);
  CHECK(megabytes_in_use() - before < 280);
}

TEST_CASE("a stream keeps its programs however large they are") {
  const Layer model = [](const Var& x) {
    return cumsum(x, 1) + slice(x.graph().constant(zeros({1 << 23})), 0, {0, 1});
  };
  Predictor stream(model, {.device = {.threads = 1}, .stream = true});
  const std::vector<float> x(32);
  std::vector<float> y(32);
  CHECK(allocations_when_warm([&] {
          for (Index steps = 32; steps > 0; --steps)
            stream.run({1, steps}, std::span(x).first(steps), std::span(y).first(steps));
        }) == 0);
}

TEST_CASE("2,000 derivatives of one graph, each compiled and dropped, leave a small heap") {
  const Layer net = Sequential{Linear(128), Tanh(), Linear(128), Tanh(), Linear(1)};
  for (const bool whole_matrix : {false, true}) {
    const Var x = Graph().input("x", {4, 4});
    const Var y = net(x);
    malloc_trim(0);  // or what the first round has freed would hide the growth
    const double before = resident_megabytes();
    for (int i = 0; i < 2000; ++i) evaluate(whole_matrix ? jacobian(y, x) : gradient(y, x), {{x, ones({4, 4})}});
    CHECK(resident_megabytes() - before < 60);
  }
}

#ifdef COTAN_WITH_ONNX
TEST_CASE("nor does an imported model whose last outputs are the state for its next frame") {
  const auto check_stream = [](const std::filesystem::path& path) {
    const OnnxModel model(path);
    const Graph graph(Phase::inference);
    Vars inputs;
    for (const OnnxModel::Input& input : model.inputs()) inputs.push_back(graph.input(input.name, input.shape.value()));
    const Vars outputs = model.call(inputs);
    Program program = compile(outputs);
    std::vector<std::vector<float>> values;
    for (const Var& input : inputs) values.emplace_back(input.size(), 0.5F);
    CHECK(allocations_when_warm([&] {
            for (std::size_t i = 0; i < inputs.size(); ++i) program.set(inputs[i], std::span(values[i]));
            program.fprop();
            for (std::size_t i = 1; i < inputs.size(); ++i)
              std::ranges::copy(program.borrow<float>(outputs[i]), values[i].begin());
          }) == 0);
  };
  const Layer lstm = LSTM(32, {.layers = 2, .output = RecurrentOutput::all});
  run_layer(lstm, {zeros({1, 1, 9})});
  const ScratchFile file;
  const Type state{DType::f32, {2, 1, 32}};
  export_onnx(lstm, {{DType::f32, {1, 1, 9}}, state, state}, file.path(), {.any_batch = false});
  check_stream(file.path());
  if (const char* samples = std::getenv("COTAN_SAMPLES"))
    check_stream(std::filesystem::path(samples) / "dtln_stage_1.onnx");
}
#endif
