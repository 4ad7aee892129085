// Checkpoints that do not fit, are damaged or cannot be written, and fits that do less than they seem to.
#ifndef _WIN32
#include <sys/wait.h>
#endif
#include <unistd.h>

#include <csignal>
#include <fstream>
#include <thread>

#include "support.hpp"

namespace {

namespace fs = std::filesystem;

/// The labels are noise, so the validation loss soon rises.
struct Job {
  explicit Job(Index width = 8, const Optimizer& optimizer = Adam({.rate = 0.05}))
      : net{Linear(width), Tanh(), Linear(3)}, trainer(net, SoftmaxCrossEntropy(), optimizer) {}

  History fit(FitOptions options) {
    options.batch = 4;
    options.validation = Dataset(randn({12, 4}, 3), rand_integers({12}, 3, 4));
    options.progress = false;
    return trainer.fit({randn({12, 4}, 1), rand_integers({12}, 3, 2)}, options);
  }

  Sequential net;
  Trainer trainer;
};

Index files_in(const ScratchFolder& folder) { return std::distance(fs::directory_iterator(folder.path()), {}); }

std::vector<Tensor> weights_from(const fs::path& path) {
  const Job job;
  load_weights(job.net, path);
  return values_of(job.net);
}

}  // namespace

TEST_CASE("a checkpoint of another width is refused, and the model is untouched") {
  const ScratchFolder folder;
  const fs::path path = folder.path() / "run";
  Job().fit({.epochs = 2, .checkpoint = path});
  for (const Index epochs : {2, 3}) {
    Job wider(16);
    CHECK_FAILS("f32[8,4], but this input needs f32[16,4]", wider.fit({.epochs = epochs, .checkpoint = path}));
    CHECK(!wider.net.parameter("0.weight").has_value());
    CHECK(wider.fit({}).rows == Job(16).fit({}).rows);
  }
}

TEST_CASE("early stopping can be added to a run, or dropped, and load_weights follows") {
  const ScratchFolder folder;
  const fs::path path = folder.path() / "run";
  Job unbroken;
  const History expected = unbroken.fit({.epochs = 40, .patience = 100});
  REQUIRE(expected.best < 19);

  Job first;
  first.fit({.epochs = 20, .checkpoint = path});
  CHECK(weights_from(path) == values_of(first.net));
  for (const Index patience : {3, 100}) {
    Job resumed;
    warnings_of(
        [&] { CHECK(resumed.fit({.epochs = 40, .patience = patience, .checkpoint = path}).best == expected.best); });
    CHECK(values_of(resumed.net) == values_of(unbroken.net));
    CHECK(weights_from(path) == values_of(unbroken.net));
  }
  Job last;
  last.fit({.epochs = 41, .checkpoint = path});
  CHECK(weights_from(path) == values_of(last.net));

  TensorFile without_best = read_safetensors(path);
  std::erase_if(without_best.tensors, [](const auto& entry) { return entry.first.starts_with("run.best."); });
  write_safetensors(path, without_best);
  CHECK_FAILS("early stopping cannot be added", Job().fit({.epochs = 50, .patience = 99, .checkpoint = path}));
}

TEST_CASE("a damaged tensor is named") {
  const ScratchFolder folder;
  const fs::path path = folder.path() / "run";
  Job job;
  job.fit({.checkpoint = path});
  std::ifstream stream(path, std::ios::binary);
  std::string bytes(std::istreambuf_iterator<char>(stream), {});
  const Tensor weight = job.net.parameter("2.weight").value();
  bytes.at(bytes.find(std::string(reinterpret_cast<const char*>(weight.data()), 16)) + 5) ^= 1;
  const ScratchFile damaged(bytes);
  CHECK_FAILS("'model.2.weight' is damaged", Job().fit({.epochs = 2, .checkpoint = damaged.path()}));
  CHECK_FAILS("'model.2.weight' is damaged", weights_from(damaged.path()));
}

#ifndef _WIN32
TEST_CASE("killed writers leave nothing behind for long") {
  const ScratchFolder folder;
  const fs::path path = folder.path() / "run";
  const TensorFile large{{{"w", zeros({1 << 20})}}};
  for (int kills = 0; kills < 8; ++kills) {
    const pid_t child = fork();
    if (child == 0) {
      while (true) write_safetensors(path, large);
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(5 + kills));
    kill(child, SIGKILL);
    waitpid(child, nullptr, 0);
    CHECK(files_in(folder) <= 2);
  }
  fs::remove(path);
  std::ofstream(path.string() + ".0.part") << std::string(100'000, 'x');
  std::ofstream(path.string() + ".notes.part") << "the user's";
  Job().fit({.checkpoint = path});
  CHECK(files_in(folder) == 2);
  CHECK(read_safetensors(path).tensors.contains("model.0.weight"));
}
#endif

TEST_CASE("writers of one path do not share a draft") {
  const ScratchFolder folder;
  const auto write = [&](double value) {
    for (int i = 0; i < 20; ++i) write_safetensors(folder.path() / "w", {{{"w", full({50'000}, value)}}});
  };
  std::thread other(write, 1);
  write(2);
  other.join();
  const Tensor found = read_safetensors(folder.path() / "w")["w"];
  CHECK(found == full({50'000}, found.at(0)));
  CHECK(files_in(folder) == 1);
}

TEST_CASE("a checkpoint that cannot be written is refused before the first step") {
  const ScratchFolder folder;
  const fs::path path = folder.path() / "run";
  const auto fit = [](const fs::path& checkpoint) {
    Job().fit({.epochs = 2, .after_step = [](Index, double) { fail("a step ran"); }, .checkpoint = checkpoint});
  };
  Job().fit({.checkpoint = path});
  fs::permissions(path, fs::perms::owner_read);
  CHECK_FAILS("write-protected", fit(path));
  CHECK_FAILS("write-protected", write_npy(path, zeros({1})));
  warnings_of([&] { CHECK(Job().fit({.checkpoint = path}).epochs() == 1); });  // a finished run only reads
  CHECK_FAILS("folder does not exist", fit(folder.path() / "missing/run"));
#ifndef _WIN32
  CHECK_FAILS("too long", fit(folder.path() / std::string(300, 'x')));
  fs::create_symlink("loop", folder.path() / "loop");
  CHECK_FAILS("symbolic links", fit(folder.path() / "loop"));

  const bool is_root = geteuid() == 0;  // who may write in any folder
  fs::permissions(folder.path(), fs::perms(0555));
  if (!is_root || seteuid(65534) == 0) CHECK_FAILS("cannot write in its folder", fit(folder.path() / "other"));
  if (is_root) REQUIRE(seteuid(0) == 0);
  fs::permissions(folder.path(), fs::perms::owner_all);
#endif
  fs::permissions(path, fs::perms::owner_all);
}

TEST_CASE("a fit that moves no weight says why") {
  const ScratchFolder folder;
  const auto said = [](Job job, const FitOptions& options) { return warnings_of([&] { job.fit(options); }); };
  CHECK(said(Job(8, Sgd({.rate = 0})), {}).find("the rate was 0") != std::string::npos);
  CHECK(said(Job(), {.checkpoint = folder.path() / "run"}).empty());
  CHECK(said(Job(), {.checkpoint = folder.path() / "run"}).find("already ended after 1 epochs") != std::string::npos);
}

TEST_CASE("a fit ends by applying the gradients that are still accumulating") {
  const Dataset data(tensor({3, 1}, {1, 2, 6}), zeros({3, 1}));
  const Loss output = [](const Var& y, const Var&) { return mean(y); };
  const auto descend = [](ParameterStep& p) { p.weights -= p.rate * p.gradient; };
  const auto weight_after = [&](const Optimizer& optimizer, Index stop_after = -1) {
    const Layer net = Linear(1, {.bias = false, .initializer = init::constant(0)});
    const WeightAverage average(net, {.decay = 0});
    Trainer trainer(net, output, optimizer, {.average = average});
    const auto stop = [&](Index step, double) {
      if (step == stop_after) trainer.stop();
    };
    const History history =
        trainer.fit(data, {.batch = 1, .shuffle = false, .validation = data, .after_step = stop, .progress = false});
    if (stop_after < 0) CHECK(history["validation loss"][0] == trainer.evaluate(data).loss);
    CHECK(values_of(average) == values_of(net));
    return net.parameter("weight").value().item();
  };
  const Sgd sgd({.rate = 1}, {.accumulate = 2});
  CHECK(weight_after(sgd) == -7.5);
  CHECK(sgd.state({}).back().value().item() == 0);  // steps that are left over
  CHECK(weight_after(Sgd({.rate = 1}, {.accumulate = 4})) == -3);
  CHECK(weight_after(Sgd({.rate = 1}, {.accumulate = 4}), /*stop_after=*/1) == -1.5);
  CHECK(weight_after(Sgd({.rate = 1}, {.accumulate = 2, .clip_value = 2})) == -3.5);
  CHECK(weight_after(CustomOptimizer({.rate = 1}, descend, {.accumulate = 2})) == -7.5);
}

TEST_CASE("a run that has applied its last gradients can be made longer, as if it had not") {
  const ScratchFolder folder;
  const fs::path path = folder.path() / "run";
  const auto values_after = [](const FitOptions& options) {
    Job job(8, Adam({.rate = 0.05}, {.accumulate = 2}));
    warnings_of([&] { job.fit(options); });
    return values_of(job.net);
  };
  for (const Index epochs : {1, 1, 3, 4}) {
    const std::vector<Tensor> unbroken = values_after({.epochs = epochs});
    CHECK(values_after({.epochs = epochs, .checkpoint = path}) == unbroken);
    CHECK(weights_from(path) == unbroken);
  }
}
