// What only a GPU does, real or simulated: replaying, deferring faults, mirroring parameters, and cuDNN.
#include <cotan/ops/nodes/convolution.hpp>
#include <cotan/run/cuda/kernels.hpp>

#include "support.hpp"

namespace {

using V = const Var&;

const Device gpu{.cuda = true};

Layer residual_net() {
  const auto conv_norm = [](const Variant& variant) {
    return Sequential{Conv2d(4, {.padding = 1, .bias = false}), BatchNorm({.variant = variant})};
  };
  return Sequential{
      conv_norm(Plain{}), ReLU(),   Residual(conv_norm(Renorm{.rmax = 2, .dmax = 1})), ReLU(), MaxPool2d(2), Flatten(),
      Dropout(0.2),       Linear(3)};
}

Dataset pictures(Index count, DType dtype = DType::f32) {
  return {randn({count, 2, 6, 6}, 1, dtype), rand_integers({count}, 3, 2)};
}

Outcome all_near(const std::vector<Tensor>& found, const std::vector<Tensor>& expected, double tolerance) {
  return near({Tensor(), found}, {Tensor(), expected}, tolerance);
}

struct CpuOnly {
  static Types setup(const Types& inputs) { return {inputs[0]}; }
  static void fprop(Forward<float> call) { std::ranges::copy(call.x(), call.y().begin()); }
};

/// Multiplies by 2, or on the GPU by another factor.
struct DeviceDoubling {
  double on_gpu;

  static Types setup(const Types& inputs) { return {inputs[0]}; }
  static Kernel scaling(const Preparation& node, double factor) {
    return on_float(node.inputs[0].dtype, [&]<class T>(T) -> Kernel {
      return [factor, size = node.inputs[0].size()](const Call& call) {
        for (Index i = 0; i < size; ++i) call.out<T>()[i] = call.in<T>(0)[i] * factor;
      };
    });
  }
  static Kernel prepare(Preparation& node) { return scaling(node, 2); }
  Kernel prepare_cuda(Preparation& node) const { return cuda::on_host(scaling(node, on_gpu), node); }
  static Vars bprop(const Adjoint& g) { return {2 * g.dy()}; }
};

}  // namespace

TEST_CASE("a fit on the GPU equals the CPU's, with a schedule, clipping, accumulation, dropout and a short batch") {
  for (const auto& [dtype, tolerance] : {std::pair(DType::f64, 1e-10), std::pair(DType::f32, 1e-4)}) {
    const auto train = [data = pictures(43, dtype)](const Device& device) {
      const Layer net = residual_net();
      Trainer trainer(net, SoftmaxCrossEntropy(),
                      Sgd({.rate = 0.1, .momentum = 0.9}, {.accumulate = 2, .clip_norm = 1}), {.device = device});
      trainer.fit(data, {.epochs = 3, .batch = 8, .schedule = cosine_decay(), .validation = data, .progress = false});
      std::vector<Tensor> values = values_of(net);
      values.push_back(trainer.predict(data.inputs()[0]));
      return values;
    };
    const std::vector<Tensor> replayed = train(gpu);
    CHECK(all_near(replayed, train({}), tolerance));
    CHECK(replayed == train({.cuda = true, .capture = false}));
  }
}

TEST_CASE("a model moves between the devices, and through a checkpoint") {
  const Dataset data = pictures(16, DType::f64);
  const auto train = [&](const std::vector<Device>& devices) {
    const ScratchFile file;
    std::filesystem::remove(file.path());
    const Layer net = residual_net();
    const Adam adam;
    std::vector<Trainer> trainers;
    trainers.reserve(devices.size());
    for (const Device& device : devices)
      trainers.emplace_back(net, SoftmaxCrossEntropy(), adam, TrainerOptions{.device = device});
    for (std::size_t step = 0; step < 8; ++step) trainers[step % trainers.size()].step(data);
    trainers[0].fit(data, {.batch = 8, .checkpoint = file.path(), .progress = false});
    const Layer resumed = residual_net();
    Trainer(resumed, SoftmaxCrossEntropy(), Adam(), {.device = devices.back()})
        .fit(data, {.epochs = 2, .batch = 8, .checkpoint = file.path(), .progress = false});
    return values_of(resumed);
  };
  const std::vector<Tensor> expected = train({Device()});
  CHECK(all_near(train({gpu, Device()}), expected, 1e-9));
  CHECK(all_near(train({Device(), gpu, gpu}), expected, 1e-9));
}

TEST_CASE("steps that nobody waits for each see their own batch and rate") {
  const Parameter w(zeros({1}));
  const Graph graph(Phase::train);
  const Var x = graph.input("x", {1});
  const Sgd sgd;
  Program step = sgd.minimize(sum(graph.parameter(w) * x), {w}, {.device = gpu});
  for (int i = 1; i <= 5; ++i) {
    step.set(x, full({1}, i));
    sgd.set_rate(i);
    step.fprop();
  }
  CHECK(w.value().item() == -55);
}

TEST_CASE("a fault stops all updates until it is reported, once") {
  const Sequential net{BatchNorm(), Linear(3)};
  const Graph graph(Phase::train);
  const Var x = graph.input("x", {4, 2});
  const Var labels = graph.input("labels", {4}, DType::i64);
  const Var loss = softmax_cross_entropy(net(x), labels);
  Program step = Adam().minimize(loss, net.parameters(), {.device = gpu});
  const auto take = [&](const Tensor& input, double last_label) {
    step.set(x, input);
    step.set(labels, tensor({4}, {0, 1, 2, last_label}, DType::i64));
    step.fprop();
  };
  const Tensor good = randn({4, 2}, 1);
  for (int round = 0; round < 3; ++round) {
    take(good, 0);
    const std::vector<Tensor> before = values_of(net);
    CHECK_FAILS("1000000", take(good, 1e6), take(good, 0), step.wait());
    CHECK_FAILS("not finite", take(full({4, 2}, inf), 0), step.value(loss));
    CHECK(values_of(net) == before);
    take(good, 0);
    step.wait();
    CHECK(values_of(net) != before);
  }
}

TEST_CASE("a ReLU and a residual sum ride in the passes of each variant") {
  for (const Variant& variant : std::vector<Variant>{Plain{}, Renorm{.rmax = 2, .dmax = 1}}) {
    for (const bool residual : {false, true}) {
      const auto make = [&] {
        const BatchNorm norm({.variant = variant});
        return residual ? Sequential{Residual(norm), ReLU()} : Sequential{norm, ReLU()};
      };
      for (const Shape& shape : {Shape{33, 8}, Shape{5, 3, 12}, Shape{5, 3, 7}}) {
        const Tensor input = randn(shape, 1, DType::f64);
        CHECK(near(run_layer(make(), {input}), run_layer(make(), {input}, {}, Phase::train, lowered()), 1e-12));
      }
      const Var x = Graph(Phase::train).input("x", {5, 8});
      const Program program = compile(make()(x), {.wrt = x, .device = gpu});
      CHECK(count_ops(program, "affine pass") == 0);
      CHECK(count_ops(program, "relu") == 0);
    }
  }
}

TEST_CASE("batch norm through cuDNN gives our own numbers") {
  const std::vector<std::pair<Shape, Index>> layouts{{{9, 5}, 1}, {{3, 5, 4, 2}, 1}, {{3, 4, 2, 8}, 3}, {{3, 1, 7}, 1}};
  for (const auto& [shape, channels] : layouts) {
    for (const auto& [dtype, tolerance] : {std::pair(DType::f64, 1e-10), {DType::f32, 1e-5}, {DType::f16, 4e-3}}) {
      INFO(dtype, shape);
      const BatchNorm theirs({.axes = NormAxes::all_but(channels), .cudnn = true});
      const BatchNorm ours({.axes = NormAxes::all_but(channels)});
      const Tensor x = randn(shape, 1, dtype);
      CHECK(near(run_layer(theirs, {x}), run_layer(ours, {x}), tolerance));
      CHECK(all_near(values_of(theirs), values_of(ours), tolerance));
    }
  }
  const Var x = Graph(Phase::train).input("x", {4, 3});
  const Var y = BatchNorm(presets::cntk({.use_cudnn_engine = true}))(x);
  CHECK(count_ops(compile(y, {.wrt = x, .device = gpu}), "batch_norm gradient") == 1);
}

TEST_CASE("cuDNN has an algorithm for each direction of the usual convolutions") {
  for (const auto& [pixels, inputs, outputs] : {std::array<Index, 3>{28, 1, 32}, {14, 32, 64}, {32, 16, 16}}) {
    const Type x{DType::f32, {64, pixels, pixels, inputs}};
    const Type w{DType::f32, {outputs, 3, 3, inputs}};
    const Type y{DType::f32, {64, pixels, pixels, outputs}};
    for (const detail_::Unknown unknown : {detail_::Unknown::x, detail_::Unknown::w, detail_::Unknown::y}) {
      Preparation node{{x, w, y}, {}, gpu};
      node.outputs = {node.inputs[static_cast<Index>(unknown)]};
      node.inputs.erase(node.inputs.begin() + static_cast<Index>(unknown));
      const detail_::Convolution op{{.padding = 1, .layout = Layout::channels_last}, unknown, node.outputs[0].shape};
      CHECK(cuda::prepare_cudnn_convolution(node, op.sizes(node.inputs)));
    }
  }
}

TEST_CASE("what cuDNN or the GPU cannot do is refused by name") {
  const auto through_cudnn = [](const Tensor& x, const NormAxes& axes = NormAxes::all_but(1)) {
    run_layer(BatchNorm({.axes = axes, .allow_single = true, .cudnn = true}), {x});
  };
  CHECK_FAILS("no bf16", through_cudnn(randn({4, 3}, 1, DType::bf16)));
  CHECK_FAILS("two elements", through_cudnn(randn({1, 3}, 1)));
  CHECK_FAILS("at most 880801", through_cudnn(zeros({880'802, 1})));
  CHECK_FAILS("neighbours", through_cudnn(randn({2, 3, 4}, 1), NormAxes::only({1})));
  CHECK_FAILS("Renorm", BatchNorm({.variant = Renorm{}, .cudnn = true}));
  CHECK_FAILS("masks", run_layer(BatchNorm({.cudnn = true}), {randn({4, 3}, 1), ones({4, 1}, DType::boolean)}));
  const Var x = Graph().input("x", {4});
  CHECK_FAILS("CpuOnly", compile(apply(CpuOnly(), x), {.device = gpu}));
}

TEST_CASE("a program that is too large for the GPU is an error, and the next one runs") {
  const Var x = Graph().input("x", {Index{1} << 38});
  CHECK_FAILS("out of memory", compile(exp(x), {.device = gpu, .max_arena_bytes = Index{1} << 50}));
  CHECK(near(run([](V v) { return 2 * v; }, {ones({1})}).y, {2}));
}

TEST_CASE("host nodes and the debugging aids run in every step") {
  std::ostringstream printed;
  const Var x = Graph().input("x", {1});
  Program program = compile(log(print(x + 1, "sum", {.stream = &printed})),
                            {.device = gpu, .debug = {.guard_nan = true, .profile = true}});
  Program plain = compile(print(x * 2, "product", {.stream = &printed}), {.device = gpu});
  for (const double value : {11, 22, 33}) {
    for (Program* each : {&program, &plain}) {
      each->set(x, full({1}, value));
      each->fprop();
    }
  }
  for (const char* number : {"12", "23", "34", "22", "44", "66"})
    CHECK(printed.str().find(number) != std::string::npos);
  CHECK(program.profile().at(0).calls == 3);
  program.set(x, full({1}, -2));
  CHECK_FAILS("log", program.fprop());
}

TEST_CASE("the checker takes a model on the GPU, and finds a GPU kernel that computes something else") {
  CHECK(check_gradients(residual_net(), {randn({4, 2, 6, 6}, 1)}, {.device = gpu}));
  const auto check = [](double factor) {
    return check_gradients([=](V v) { return apply(DeviceDoubling{factor}, v); }, {randn({3}, 1)}, {.device = gpu});
  };
  CHECK(check(2));
  CHECK(check(2.01).verdict == Verdict::bad_kernel);
}

TEST_CASE("the gradient of a table adds repeated indices in the CPU's order") {
  for (const Index count : {0, 1, 2, 16, 17, 256, 257, 4097}) {
    for (const Index entries : {1, 7, 5000}) {
      INFO(count, " indices of ", entries, " entries");
      const Tensor drawn = rand_integers({count}, 2 * entries, 1);
      const Tensor indices =
          generate(drawn.type(), [&](Index i) { return drawn.at(i) - static_cast<double>(entries); });
      const std::vector<Tensor> inputs{zeros({2, entries, 3}), indices};
      const auto look_up = [](V table, V rows) { return gather(table, 1, rows); };
      const Tensor dy = randn({2, count, 3}, 2);
      CHECK(near(run(look_up, inputs, {}, dy), run(look_up, inputs, lowered(), dy), 0));
    }
  }
}

TEST_CASE("more rows than a grid has blocks, and more elements than it has threads") {
  const Tensor rows = randn({600'001, 3}, 1, DType::f64);
  const auto by_rows = [](V v) { return sum(v, {1}) + max(v, {1}); };
  CHECK(near(run(by_rows, {rows}), run(by_rows, {rows}, lowered()), 1e-14));
  const Graph graph;
  const Var grid =
      graph.constant(full({4100, 1}, 1)) * graph.constant(generate({DType::f32, {4100}}, [](Index i) { return i; }));
  CHECK(near(evaluate_all(sum(grid, {1}), {}, {.device = gpu})[0], full({4100}, 4099 * 2050), 0));
}
