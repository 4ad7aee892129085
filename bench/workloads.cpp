#include "workloads.hpp"

#include "sac_agent.hpp"

using namespace cotan;

namespace {

Layer mlp(const std::vector<Index>& hidden) {
  std::vector<Layer> layers;
  layers.reserve(hidden.size() + 1);
  for (const Index width : hidden) layers.push_back(Sequential{Linear(width, {.bias = false}), BatchNorm(), ReLU()});
  layers.push_back(Linear(10));
  return Sequential(layers);
}

Layer conv_norm(Index channels, Index kernel = 3, Index stride = 1) {
  return Sequential{Conv2d(channels, {.kernel = kernel, .stride = stride, .padding = kernel / 2, .bias = false}),
                    SpatialBatchNorm()};
}

Layer cnn(Index first, Index second, Index hidden) {
  return Sequential{conv_norm(first), ReLU(),       MaxPool2d(2), conv_norm(second),
                    ReLU(),           MaxPool2d(2), Flatten(),    mlp({hidden})};
}

Layer resnet20() {
  std::vector<Layer> layers{conv_norm(16), ReLU()};
  Index before = 16;
  for (const Index width : {16, 16, 16, 32, 32, 32, 64, 64, 64}) {
    const Index stride = width / std::exchange(before, width);
    layers.push_back(Residual(Sequential{conv_norm(width, 3, stride), ReLU(), conv_norm(width)},
                              stride == 1 ? Sequential{} : conv_norm(width, 1, stride)));
    layers.push_back(ReLU());
  }
  layers.push_back(GlobalAveragePool());
  layers.push_back(Linear(10));
  return Sequential(layers);
}

Optimizer with_momentum() { return Sgd({.rate = 1e-3, .momentum = 0.9}); }
Optimizer adam() { return Adam(); }

Optimizer lion() {
  return CustomOptimizer({.rate = 1e-4, .state = {"exp_avg"}}, [](ParameterStep& p) {
    Var& average = p.state("exp_avg");
    p.weights -= p.rate * (sign(0.9 * average + 0.1 * p.gradient) + p.weight_decay * p.weights);
    average = 0.99 * average + 0.01 * p.gradient;
  });
}

/// A batch copied in, fprop, bprop, and the optimizer.
Workload training(const std::string& name, const Layer& model, const Shape& shape,
                  Optimizer (*optimizer)() = with_momentum) {
  return {name, [=](const Setting& setting, Layout) -> Step {
            const auto trainer = std::make_shared<Trainer>(
                model.clone(), SoftmaxCrossEntropy(), optimizer(),
                TrainerOptions{.device = setting.device, .debug = setting.debug, .team = setting.team});
            return {
                [trainer, batch = Dataset(randn(shape, 1), rand_integers({shape[0]}, 10, 2))] { trainer->step(batch); },
                [trainer]() -> const Program& { return trainer->program(); }};
          }};
}

/// One sample from span to span, on one thread.
Workload inference(const std::string& name, const Layer& model, const Shape& shape) {
  return {name, [=](const Setting& setting, Layout) -> Step {
            const auto predictor = std::make_shared<Predictor>(
                model.clone(),
                PredictorOptions{.device = {.threads = 1, .isa = setting.device.isa, .cuda = setting.device.cuda}});
            return {[=, input = randn(shape, 1).to_vector<float>(), output = std::array<float, 10>()]() mutable {
              predictor->run(shape, input, output);
            }};
          }};
}

/// One sample through a GRU 1-16-1 that keeps its state.
Step stream_gru(const Setting& setting, Layout) {
  const Device device{.threads = 1, .isa = setting.device.isa, .cuda = setting.device.cuda};
  const auto predictor =
      std::make_shared<Predictor>(Sequential{GRU(16), Linear(1)}, PredictorOptions{.device = device, .stream = true});
  return {[=, input = std::array{0.5F}, output = std::array{0.0F}]() mutable {
    predictor->run({1, 1, 1}, input, output);
  }};
}

/// Building, differentiating and compiling a small GRU over 10,000 steps.
Step compile_scan(const Setting& setting, Layout) {
  return {[=] {
    const GRU layer(32);
    const Var y = layer(Graph().input("x", {1, 10'000, 8}));
    compile(y, {.wrt = layer.parameters(), .device = setting.device});
  }};
}

/// Building, differentiating and compiling a chain of this many nodes.
Workload compiling(const std::string& name, Index nodes) {
  return {name, [=](const Setting& setting, Layout) -> Step {
            return {[=] {
              const Var x = Graph().input("x", {8});
              Var y = x;
              while (x.graph().node_count() < nodes) y = tanh(y * x) + y;
              compile(y, {.wrt = x, .device = setting.device});
            }};
          }};
}

/// Building a model of this many small layers, fitting it for one step, and copying its weights to a clone.
Workload deep_fit(const std::string& name, Index depth) {
  return {name, [=](const Setting& setting, Layout) -> Step {
            return {[=] {
              std::vector<Layer> layers;
              while (std::ssize(layers) < depth) layers.push_back(Linear(4));
              const Sequential model(layers);
              Trainer(model, SquaredError(), Adam(), {.device = setting.device})
                  .fit({randn({8, 4}, 1), randn({8, 4}, 2)}, {.progress = false});
              load_weights(model.clone(), weights_of(model));
            }};
          }};
}

/// 1,000 steps of a small MLP: an epoch of a fit, or else the bare program on one batch.
Workload thousand_steps(const std::string& name, Index batch, bool by_fit) {
  return {name, [=](const Setting& setting, Layout) -> Step {
            constexpr Index steps = 1000;
            const Sequential model{Linear(32), ReLU(), Linear(32), ReLU(), Linear(1)};
            const Index samples = by_fit ? steps * batch : batch;
            const Dataset data(randn({samples, 16}, 1), randn({samples, 1}, 2));
            if (by_fit) {
              const auto trainer =
                  std::make_shared<Trainer>(model, SquaredError(), Adam(), TrainerOptions{.device = setting.device});
              return {[=] { trainer->fit(data, {.batch = batch, .progress = false}); }};
            }
            const Graph graph(Phase::train);
            const Vars inputs{graph.input("x", {batch, 16}), graph.input("y", {batch, 1})};
            const Var loss = squared_error(model(inputs[0]), inputs[1]);
            const auto program =
                std::make_shared<Program>(Adam().minimize(loss, model.parameters(), {.device = setting.device}));
            return {[=] {
              for (Index step = 0; step < steps; ++step) {
                for (const int i : {0, 1}) program->set(inputs[i], data.tensors()[i]);
                program->fprop();
              }
            }};
          }};
}

Step check_lstm(const Setting& setting, Layout) {
  return {[=] {
    const GradientReport report = check_gradients(LSTM(16), {randn({4, 50, 8}, 1)}, {.device = setting.device});
    require(static_cast<bool>(report), report);
  }};
}

Workload extra(Workload workload) {
  workload.extra = true;
  return workload;
}

/// One batch norm's training fprop and bprop: y, dx, dγ, dβ and the state.
Workload norm(const std::string& name, const Shape& channels_first, const Variant& variant = Plain{},
              bool cudnn = false) {
  const auto prepare = [=](const Setting& setting, Layout layout) -> Step {
    const bool last = layout == Layout::channels_last;
    const Shape shape = last ? permute(channels_first, {0, 2, 3, 1}) : channels_first;
    const BatchNorm layer({.axes = NormAxes::all_but(last ? -1 : 1), .variant = variant, .cudnn = cudnn});
    const Var x = Graph(Phase::train).input("x", shape);
    const Var y = layer(x);
    const CompileOptions options{.wrt = {x, layer.parameters()}, .device = setting.device, .debug = setting.debug};
    const auto program = std::make_shared<Program>(compile(y, options));
    program->set(x, randn(shape, 1));
    program->set_output_gradient(y, randn(shape, 2));
    const auto both = [program] {
      program->fprop();
      program->bprop();
      program->wait();
    };
    return {both, [program]() -> const Program& { return *program; }};
  };
  return {name, prepare, channels_first.size() == 4};
}

/// An MLP's Jacobian or Hessian at one point, as a solver asks for it: doubles in, and doubles out.
Workload derivative(const std::string& name, decltype(&jacobian) of) {
  const auto prepare = [=](const Setting& setting, Layout) -> Step {
    const Var x = Graph(Phase::inference).input("x", {12}, DType::f64);
    const Var result = of(Sequential{Linear(64), Tanh(), Linear(64), Tanh(), Linear(12)}(x), x, {});
    const auto program = std::make_shared<Program>(compile(result, {.device = setting.device, .debug = setting.debug}));
    const auto call = [=, point = randn({12}, 1).to_vector(), out = std::vector<double>(result.size())]() mutable {
      program->set(x, std::span(point));
      program->fprop();
      std::ranges::copy(program->borrow<double>(result), out.begin());
    };
    return {call, [program]() -> const Program& { return *program; }};
  };
  return {name, prepare};
}

/// One product of f32 matrices.
Workload product(const std::string& name, Index rows, Index depth, Index columns) {
  const auto prepare = [=](const Setting& setting, Layout) -> Step {
    const Graph graph;
    const Var a = graph.input("a", {rows, depth});
    const Var b = graph.input("b", {depth, columns});
    const CompileOptions options{.device = setting.device, .debug = setting.debug};
    const auto program = std::make_shared<Program>(compile(matmul(a, b), options));
    program->set(a, randn(a.shape(), 1));
    program->set(b, randn(b.shape(), 2));
    const auto multiply = [program] {
      program->fprop();
      program->wait();
    };
    return {multiply, [program]() -> const Program& { return *program; }};
  };
  return {name, prepare};
}

/// The critics' step, the actor's step and the targets' update.
Step sac_update(const Setting& setting, Layout /*layout*/) {
  const auto agent = std::make_shared<SacAgent>(3, 1, 0, setting.device);
  return {[agent, transitions = randn({SacAgent::batch, 8}, 1)] { agent->learn(transitions); }};
}

std::vector<Workload> list_workloads() {
  std::vector<Workload> all{
      training("tiny", mlp({32, 32}), {32, 16}),
      training("mlp", mlp({256, 128}), {128, 784}),
      training("cnn", cnn(32, 64, 128), {64, 1, 28, 28}),
      training("resnet20", resnet20(), {64, 3, 32, 32}),
      norm("bn_dense", {256, 512}),
      norm("bn_cache", {32, 32, 14, 14}),
      norm("bn_large", {64, 64, 56, 56}),
      extra(norm("renorm_cache", {32, 32, 14, 14}, Renorm{.rmax = 3, .dmax = 5})),
      extra(norm("cudnn_cache", {32, 32, 14, 14}, Plain{}, /*cudnn=*/true)),
      extra(norm("cudnn_large", {64, 64, 56, 56}, Plain{}, /*cudnn=*/true)),
      extra(training("odd_tiny", mlp({17, 17}), {19, 13}, adam)),
      extra(training("odd_mlp", mlp({100, 50}), {101, 300}, adam)),
      extra(training("odd_cnn", cnn(17, 50, 100), {37, 3, 28, 28}, adam)),
      extra(training("mlp_x10", mlp({256, 128}), {1280, 784})),
      extra(training("cnn_x10", cnn(32, 64, 128), {640, 1, 28, 28})),
      extra(inference("infer_tiny", mlp({32, 32}), {1, 16})),
      extra(inference("infer_mlp", mlp({256, 128}), {1, 784})),
      extra(inference("infer_cnn", cnn(32, 64, 128), {1, 1, 28, 28})),
      extra(training("lion_tiny", mlp({17, 17}), {19, 13}, lion)),
      extra(training("lion_mlp", mlp({100, 50}), {101, 300}, lion)),
      extra(derivative("jacobian", jacobian)),
      extra(derivative("hessian", hessian)),
      extra(product("matmul_square", 2048, 2048, 2048)),
      extra(product("matmul_wide", 64, 4096, 4096)),
      extra({"sac", sac_update}),
      extra({"stream_gru", stream_gru}),
      extra({"compile_scan", compile_scan}),
      extra(deep_fit("fit_500_layers", 500)),
      extra(deep_fit("fit_5000_layers", 5000)),
      extra(compiling("compile_10k", 10'000)),
      extra(compiling("compile_100k", 100'000)),
      extra({"check_lstm", check_lstm}),
      extra({"randn", [](const Setting&, Layout) { return Step{[] { randn({1'000'000}, 1); }}; }}),
  };
  for (const Index batch : {1, 32, 256}) {
    for (const bool by_fit : {true, false})
      all.push_back(extra(thousand_steps(message(by_fit ? "fit_" : "bare_", batch), batch, by_fit)));
  }
  std::ranges::move(composed_workloads(), std::back_inserter(all));
  return all;
}

}  // namespace

const std::vector<Workload>& workloads() {
  static const std::vector<Workload> all = list_workloads();
  return all;
}
