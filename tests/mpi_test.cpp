// Runs on every rank of a job that mpi.sh or mpi_hosts.sh starts. The cases that need a job of their own are skipped
// unless they are named.
#include <mpi.h>

#include <cotan/train/mpi.hpp>
#include <csignal>
#include <future>

#include "support.hpp"

namespace {

const Team team = [] {
  if (std::getenv("PLAIN_MPI_INIT") != nullptr) {
    MPI_Init(nullptr, nullptr);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  }
  return mpi_world();
}();

double ranks_counted_by_another_thread() {
  return std::async(std::launch::async, [] { return team.all_sum(ones({})).item(); }).get();
}

Dataset pictures(Index count, std::uint64_t seed) {
  return {randn({count, 2, 4, 4}, seed, DType::f64), rand_integers({count}, 3, seed + 1)};
}

Layer network() {
  return Sequential{Conv2d(3, {.bias = false}),
                    BatchNorm(),
                    ReLU(),
                    SpatialDropout(0.2),
                    Flatten(),
                    Linear(5),
                    BatchNorm({.variant = Renorm{2, 1}}),
                    Dropout(0.2),
                    LayerNorm(),
                    Linear(4),
                    BatchNorm(presets::cntk({.normalization_time_constant = 20, .blend_time_constant = 3})),
                    Linear(3)};
}

struct Outcomes {
  std::vector<Tensor> values;
  History history;
};

/// 20 steps. Each epoch ends in a batch of two, which leaves some ranks empty.
Outcomes train(const Team& with, const FitOptions& more = {}) {
  const Layer net = network();
  Trainer trainer(net, SoftmaxCrossEntropy({.class_weights = {1, 2, 3}}),
                  Sgd({.rate = 0.05, .momentum = 0.9}, {.clip_norm = 2}),
                  {.seed = with.rank() == 0 ? 5U : 6U, .team = with});
  const History history = trainer.fit(pictures(30, 1), {.epochs = 4,
                                                        .batch = 7,
                                                        .validation = pictures(3, 3),
                                                        .after_step = more.after_step,
                                                        .checkpoint = more.checkpoint,
                                                        .progress = false});
  return {values_of(net), history};
}

/// Also 20 steps, on sentences of unequal lengths from a source.
Outcomes train_on_sentences(const Team& with, const FitOptions& more = {}) {
  const auto make = [](const BatchRequest& request) {
    std::vector<Tensor> sentences(7 - request.number);
    for (Index i = 0; i < std::ssize(sentences); ++i)
      sentences[i] = randn({1 + Stream(request.seed).below(20, i), 3}, request.seed + i, DType::f64);
    return Dataset::of_sequences(sentences, rand_integers({std::ssize(sentences)}, 3, request.seed));
  };
  const Layer net = Sequential{TransformerEncoderLayer(1, 5),
                               LSTM(16, {.layers = 2, .dropout = 0.2, .output = RecurrentOutput::last}), Linear(3)};
  Trainer trainer(net, SoftmaxCrossEntropy(), Sgd({.rate = 0.1, .momentum = 0.9}), {.team = with});
  const History history = trainer.fit(BatchSource{5, make}, {.epochs = 4,
                                                             .after_step = more.after_step,
                                                             .checkpoint = more.checkpoint,
                                                             .progress = false,
                                                             .validation_source = BatchSource{2, make}});
  return {values_of(net), history};
}

using Training = Outcomes(const Team&, const FitOptions&);

void check_equals_one_process(Training* training, const FitOptions& more = {}) {
  const Outcomes found = training(team, more);
  const Outcomes expected = training(Team(), {});
  for (std::size_t i = 0; i < expected.values.size(); ++i) CHECK(near(found.values[i], expected.values[i], 1e-10));
  for (const std::string& column : expected.history.columns)
    CHECK(near(Tensor({4}, found.history[column]), expected.history[column], 1e-10));
}

void kill_in_third_epoch(Training* training, int rank) {
  const auto die = [&](Index step, double) {
    if (step == 12 && team.rank() == rank) std::raise(SIGKILL);
  };
  training(team, {.after_step = die, .checkpoint = std::getenv("CHECKPOINT")});
}

void check_restart(Training* training) {
  Index steps = 0;
  check_equals_one_process(training,
                           {.after_step = [&](Index, double) { ++steps; }, .checkpoint = std::getenv("CHECKPOINT")});
  CHECK(steps == 10);
}

bool sums_fail = false;

}  // namespace

// MPI's profiling interface lets a program stand in front of a call. This one has the real call fail.
extern "C" int MPI_Allreduce(const void* sendbuf, void* recvbuf, int count, MPI_Datatype datatype, MPI_Op op,
                             MPI_Comm comm) {
  return PMPI_Allreduce(sendbuf, recvbuf, sums_fail && op == MPI_SUM ? -1 : count, datatype, op, comm);
}

TEST_CASE("the ranks share a weighted source under a rule of the user's, and L-BFGS") {
  const auto values_with = [](const Team& with) {
    const Layer net = network();
    const CustomOptimizer rule({.rate = 0.05, .state = {"velocity"}}, [](ParameterStep& p) {
      p.weights -= p.rate * (p.state("velocity") += tanh(p.gradient));
    });
    const BatchSource source{3, [](const BatchRequest& request) {
                               const Dataset batch = pictures(8 - 3 * request.number, request.seed);
                               return Dataset(batch.inputs()[0], batch.target(),
                                              rand_uniform({batch.size()}, 0, 2, request.seed));
                             }};
    Trainer trainer(net, SoftmaxCrossEntropy({.class_weights = {1, 2, 3}}), rule, {.team = with});
    const History history = trainer.fit(source, {.epochs = 2, .progress = false, .validation_source = source});

    const Parameter centre(zeros({}, DType::f64));
    const Shard shard = with.shard(5);
    const Graph graph(Phase::train, {.shard = shard});
    minimize_lbfgs(sum(square(arange(graph, shard.count, DType::f64) + shard.first - graph.parameter(centre))),
                   {centre});
    CHECK(near(centre.value(), {2}));
    std::vector<Tensor> values = values_of(net);
    values.emplace_back(Shape{2}, history["validation loss"]);
    return values;
  };
  const std::vector<Tensor> found = values_with(team);
  const std::vector<Tensor> expected = values_with(Team());
  for (std::size_t i = 0; i < expected.size(); ++i) CHECK(near(found[i], expected[i], 1e-10));
}

TEST_CASE("no rank counts padding, in a batch norm or in the mean of a loss") {
  std::vector<Tensor> x(8);
  for (Index i = 0; i < 8; ++i) x[i] = randn({1 + 5 * i % 11, 3}, i, DType::f64);
  const auto fit = [&](const Team& with) {
    const Sequential net{Conv1d(3, {.padding = 1, .layout = Layout::channels_last}),
                         BatchNorm({.axes = NormAxes::all_but(-1)}), Dropout(0.2), GRU(3), Linear(3)};
    Trainer trainer(net, SquaredError(), Sgd({.rate = 0.1}), {.team = with});
    trainer.fit(Dataset::of_sequences(x, x), {.epochs = 2, .batch = 6, .progress = false});
    std::vector<Tensor> values = values_of(net);
    values.push_back(Tensor({}, {trainer.evaluate(Dataset::of_sequences(x, x), 3).loss}));
    return values;
  };
  const std::vector<Tensor> found = fit(team);
  const std::vector<Tensor> expected = fit(Team());
  for (std::size_t i = 0; i < expected.size(); ++i) CHECK(near(found[i], expected[i], 1e-10));
}

TEST_CASE("the ranks share sequences, with dropout inside loops and attention, and ignored labels") {
  struct Cell {
    Layer inner = Sequential{Linear(4), Dropout(0.2), Tanh()};

    void members(Members& list) { list("inner", inner); }
    Var forward(const Var& x, const Var& h) const { return inner(x + h); }
  };
  struct Tagger {
    Layer first = GRU(4, {.layers = 2, .dropout = 0.2});
    Layer second = Recurrent(Cell{}, {4});
    Layer third = TransformerEncoderLayer(2, 5);

    void members(Members& list) {
      list("first", first);
      list("second", second);
      list("third", third);
    }
    Var forward(const Var& x, const Var& lengths) const { return third(second(first(x, lengths), lengths), lengths); }
  };
  std::vector<Tensor> x(16);
  std::vector<Tensor> labels(16);
  for (Index i = 0; i < 16; ++i) {
    x[i] = randn({1 + i % 11, 3}, i, DType::f64);
    labels[i] = rand_integers({1 + i % 11}, 4, i);
  }
  const auto fit = [&](const Team& with) {
    const Layer net = Tagger{};
    Trainer trainer(net, SoftmaxCrossEntropy({.ignore = padding_label}), Sgd({.rate = 0.1}), {.team = with});
    trainer.fit(Dataset::of_sequences(x, labels), {.epochs = 2, .batch = 7, .progress = false});
    return values_of(net);
  };
  const std::vector<Tensor> found = fit(team);
  const std::vector<Tensor> expected = fit(Team());
  for (std::size_t i = 0; i < expected.size(); ++i) CHECK(near(found[i], expected[i], 1e-10));
}

TEST_CASE("the ranks together train as one process does") {
  REQUIRE(team.ranks() > 1);
  check_equals_one_process(train);
}

TEST_CASE("draws are those of one process, wherever the samples are") {
  struct TimeMajor {
    Layer head = Linear(1);
    Random random{};

    void members(Members& list) {
      list("head", head);
      list("random", random);
    }
    Var forward(const Var& x) const {
      const Var steps = dropout(dropout(transpose(x, {1, 0, 2}), 0.3, random), 0.3, random, /*shared=*/{0});
      const Var mix = random.normal(x.graph(), {4, 4}, x.dtype());  // has no samples
      return head(sum(matmul(steps + random.uniform(x.graph(), steps.shape(), x.dtype()), mix), {0}));
    }
  };
  for (const Index length : {4, 5, 12}) {  // 4 is also some ranks' count of samples
    const auto loss = [&](const Team& with) {
      const Index samples = 4 * team.ranks() - 1;
      return Trainer(TimeMajor{}, SquaredError(), Sgd(), {.team = with})
          .step({randn({samples, length, 4}, 1, DType::f64), zeros({samples, 1}, DType::f64)});
    };
    CHECK(loss(team) == doctest::Approx(loss(Team())).epsilon(1e-12));
  }

  const Shard shard = team.shard(32);
  const auto mask = [](const GraphOptions& options, Index samples) {
    return dropout(Graph(Phase::train, options).constant(ones({40, samples, 3})), 0.5, Random(1));
  };
  CHECK(evaluate(mask({.shard = shard}, shard.count)) ==
        evaluate(slice(mask({}, 32), 1, {shard.first, shard.first + shard.count})));
}

TEST_CASE("uneven and empty shards, with one exchange in each direction") {
  const std::vector<std::vector<double>> parts{{1, 2, 3}, {10}, {}, {}};
  const std::vector<double>& own = parts.at(team.rank());
  Shard shard = team.shard(4);
  shard.first = std::min(3 * team.rank(), 4);
  shard.count = std::ssize(own);
  for (const Variant& variant : {Variant(Plain{}), Variant(Renorm{})}) {
    const Var x = Graph(Phase::train, {.shard = shard}).input("x", {shard.count, 1});
    const BatchNorm layer({.variant = variant});
    const Var y = layer(x);
    Program program = compile(y, {.wrt = x});
    program.set(x, tensor(x.shape(), own));
    const Index before = team.traffic().exchanges;
    program.fprop();
    program.bprop();
    CHECK(team.traffic().exchanges - before == 2);
    if (team.rank() == 1) CHECK(near(program.value(y), {6 / std::sqrt(12.5 + 1e-5)}));
    CHECK(near(layer.parameter("running_mean").value(), {0.4}));
    CHECK(near(layer.parameter("running_var").value(), {2.566667}));
  }
}

TEST_CASE("the rules for one element and for none use the global count") {
  const BatchNorm layer;
  const auto step = [&](Index total) {
    const Shard shard = team.shard(total);
    compile(layer(Graph(Phase::train, {.shard = shard}).constant(full({shard.count, 1}, team.rank())))).fprop();
  };
  CHECK_FAILS("single element", step(1));
  step(0);
  CHECK(layer.parameter("num_batches_tracked").value().item() == 0);
  step(2);
  CHECK(near(layer.parameter("running_mean").value(), {0.05}));
}

TEST_CASE("collectives are differentiable ops") {
  const Graph graph;
  const Var x = graph.constant(full({}, team.rank() + 1));
  const Var gathered = team.all_gather(x);
  CHECK(evaluate(gathered) == generate({DType::f32, {team.ranks()}}, [](Index i) { return i + 1; }));
  CHECK(evaluate(gradient(sum(square(gathered)), x)).item() == 2 * (team.rank() + 1) * team.ranks());
}

TEST_CASE("the first weights are rank 0's, and different models or data are refused") {
  const Layer own = Linear(3, {.initializer = init::constant(team.rank())});
  const Dataset data(ones({4, 2}), zeros({4}, DType::i64));
  Trainer(own, SoftmaxCrossEntropy(), Sgd({.rate = 0}), {.team = team}).step(data);
  CHECK(own.parameter("weight").value() == zeros({3, 2}));

  const auto trainer = [&](const Layer& model) { return Trainer(model, SoftmaxCrossEntropy(), Sgd(), {.team = team}); };
  CHECK_FAILS("ranks 0 and 1 have different models", trainer(Linear(3 + team.rank())).step(data));
  CHECK_FAILS("different models", trainer(Sequential{Linear(3), team.rank() == 0 ? Layer(ReLU()) : Tanh()}).step(data));
  CHECK_FAILS("different data or options", trainer(Linear(3)).fit(data, {.batch = 2 + team.rank()}));
}

TEST_CASE("any thread may use the team") { CHECK(ranks_counted_by_another_thread() == team.ranks()); }

TEST_CASE("job: MPI is for one thread" * doctest::skip()) {
  CHECK_FAILS("MPI_THREAD_SERIALIZED", ranks_counted_by_another_thread());
  CHECK(team.all_sum(ones({})).item() == team.ranks());
  MPI_Finalize();
}

TEST_CASE("job: a sum fails" * doctest::skip()) {
  sums_fail = true;
  team.all_sum(ones({}));
  MPI_Finalize();
}

TEST_CASE("job: a rank is killed" * doctest::skip()) { kill_in_third_epoch(train, 1); }
TEST_CASE("job: a restart" * doctest::skip()) { check_restart(train); }

TEST_CASE("job: one rank meets a bad label" * doctest::skip()) {
  Trainer(Linear(3), SoftmaxCrossEntropy(), Sgd(), {.team = team}).step({ones({4, 2}), Tensor({4}, {0, 0, 0, 77})});
}

TEST_CASE("job: one rank just leaves" * doctest::skip()) {
  if (team.rank() == 0) train(team);
}

TEST_CASE("job: two hosts train as one process does" * doctest::skip()) {
  MPI_Comm host = MPI_COMM_NULL;
  MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
  int neighbours = 0;
  MPI_Comm_size(host, &neighbours);
  MPI_Comm_free(&host);
  REQUIRE(neighbours < team.ranks());
  check_equals_one_process(train_on_sentences);
}

TEST_CASE("job: the first host's rank is killed" * doctest::skip()) { kill_in_third_epoch(train_on_sentences, 0); }
TEST_CASE("job: the second host's rank is killed" * doctest::skip()) { kill_in_third_epoch(train_on_sentences, 1); }
TEST_CASE("job: two hosts restart" * doctest::skip()) { check_restart(train_on_sentences); }
