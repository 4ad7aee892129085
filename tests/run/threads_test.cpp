// The same bits and no hang, whoever calls and whatever else is going on. CTest runs this again with OpenMP's
// variables.
#ifdef _WIN32
#include <windows.h>
#else
#include <sys/resource.h>
#include <sys/wait.h>
#endif
#include <unistd.h>

#include <cfenv>
#include <cotan/engine/detail/cores.hpp>
#include <cotan/run/workers.hpp>
#include <csignal>
#include <fstream>
#include <future>
#include <set>

#include "support.hpp"

#ifdef _OPENMP
// Not from <omp.h>, which clang-tidy would need a package for.
extern "C" int omp_get_num_places();
extern "C" int omp_get_num_procs();
#endif

namespace {

using namespace std::chrono_literals;

/// The weights after a step of each of some networks whose every kernel starts threads.
std::vector<Tensor> threaded_steps() {
  std::vector<Tensor> all;
  const auto step = [&](const Layer& net, const Shape& shape) {
    Trainer(net, SoftmaxCrossEntropy(), Adam(), {.device = {.threads = 3}})
        .step({randn(shape, 1), rand_integers({shape[0]}, 10, 2)});
    std::ranges::copy(values_of(net), std::back_inserter(all));
  };
  step(Sequential{Conv2d(16, {.padding = 1}), BatchNorm(), ReLU(), Dropout(0.1), MaxPool2d(2), Flatten(), Linear(10)},
       {16, 16, 14, 14});
  step(Sequential{Conv2d(16, {.padding = 1}), GlobalAveragePool()}, {4, 256, 7, 7});
  step(Sequential{Linear(256), Tanh(), Linear(256)}, {128, 256});
  return all;
}

/// Whether a job of two parts ran on two threads. Each part waits a while for the other to start.
bool a_worker_helps(const std::function<void()>& on_worker = [] {}) {
  std::atomic<int> started = 0;
  std::array<std::thread::id, 2> threads{};
  detail_::run_parts(2, [&, caller = std::this_thread::get_id()](int part) {
    threads.at(part) = std::this_thread::get_id();
    ++started;
    for (const auto end = std::chrono::steady_clock::now() + 20s;
         started < 2 && std::chrono::steady_clock::now() < end;)
      std::this_thread::yield();
    if (threads.at(part) != caller) on_worker();
  });
  return threads[0] != threads[1];
}

#ifndef _WIN32
/// The exit status of a new process, which has no workers yet.
[[maybe_unused]] int status_of_child(const std::function<bool()>& succeeds) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(120);
    _exit(succeeds() ? 0 : 1);
  }
  int status = -1;
  waitpid(child, &status, 0);
  return status;
}
#endif

/// How many cores the process had before OpenMP bound this thread to one of them, if it has.
[[maybe_unused]] std::optional<int> cores_of_openmp() {
#ifdef _OPENMP
  if (omp_get_num_places() > 0) return omp_get_num_procs();
#endif
  return {};
}

double processor_seconds() {
#ifdef _WIN32  // where clock() is the wall's
  std::array<FILETIME, 4> times{};
  GetProcessTimes(GetCurrentProcess(), &times[0], &times[1], &times[2], &times[3]);
  return 1e-7 * static_cast<double>(std::bit_cast<Index>(times[2]) + std::bit_cast<Index>(times[3]));
#else
  return static_cast<double>(std::clock()) / CLOCKS_PER_SEC;
#endif
}

}  // namespace

TEST_CASE("each part runs once, for many callers at a time") {
  const auto call = [] {
    Index faults = 0;
    for (int job = 0; job < 2000; ++job) {
      std::vector<int> runs(2 + job % 7);
      detail_::run_parts(static_cast<int>(runs.size()), [&](int part) { ++runs.at(part); });
      faults += std::ssize(runs) - std::ranges::count(runs, 1);
      if (job % 500 == 0) std::this_thread::sleep_for(5ms);  // so that the workers fall asleep
    }
    return faults;
  };
  std::array<std::future<Index>, 4> callers;
  for (auto& caller : callers) caller = std::async(std::launch::async, call);
  for (auto& caller : callers) CHECK(caller.get() == 0);
}

TEST_CASE("an exception from any part reaches the caller") {
  for (int bad = 0; bad < 4; ++bad)
    CHECK_FAILS(message("part ", bad), detail_::run_parts(4, [&](int part) { require(part != bad, "part ", part); }));
}

TEST_CASE("many threads train at once") {
  const std::vector<Tensor> expected = threaded_steps();
  std::array<std::future<std::vector<Tensor>>, 4> callers;
  for (auto& caller : callers) caller = std::async(std::launch::async, threaded_steps);
  for (auto& caller : callers) CHECK((caller.get() == expected));
}

TEST_CASE("many threads compile one graph, while others run its programs") {
  const Layer net = make_cnn();
  const Var x = Graph(Phase::inference).input("x", {2, 1, 28, 28});
  const Var y = net(x);
  const Parameters weights = net.parameters();
  const auto compile_and_run = [&] {
    Tensor total;
    for (int i = 0; i < 5; ++i) {
      Program program = compile(y, {.wrt = weights, .device = {.threads = 1}});
      program.set(x, randn(x.shape(), 1));
      program.fprop();
      program.bprop();
      total = program.gradient(weights[0]);
    }
    return total;
  };
  std::array<std::future<Tensor>, 4> callers;
  for (auto& caller : callers) caller = std::async(std::launch::async, compile_and_run);
  const Tensor expected = compile_and_run();
  for (auto& caller : callers) CHECK(caller.get() == expected);
}

TEST_CASE("several threads give what one plain thread gives") {
  const auto results = [](const Device& device) {
    return run([](const Var& x, const Var& w) { return convolution(x, w, {}, {.padding = 1}) / 100; },
               {randn({4, 256, 7, 7}, 1), randn({32, 256, 3, 3}, 2)}, {.device = device});
  };
  CHECK(near(results({.threads = 4}), results({.threads = 1}), 1e-5));
}

TEST_CASE("workers help, and then use no processor") {
  CHECK(a_worker_helps());
  std::this_thread::sleep_for(100ms);
  const double before = processor_seconds();
  std::this_thread::sleep_for(300ms);
  CHECK(processor_seconds() - before < 0.02);
  CHECK(a_worker_helps());
}

TEST_CASE("a worker that is just falling asleep still wakes") {
  for (int job = 0; job < 1000; ++job) {
    const auto end = std::chrono::steady_clock::now() + 990us + job * 50ns;  // it spins for a millisecond
    while (std::chrono::steady_clock::now() < end) std::this_thread::yield();
    REQUIRE(a_worker_helps());
  }
}

TEST_CASE("workers round as their caller does") {
  REQUIRE(a_worker_helps());
  std::fesetround(FE_UPWARD);
  std::atomic<int> started = 0;
  std::array<float, 2> sums{};
  detail_::run_parts(2, [&](int part) {
    for (++started; started < 2;) std::this_thread::yield();
    const volatile float tiny = 1e-30F;
    sums.at(part) = 1 + tiny;
  });
  std::fesetround(FE_TONEAREST);
  CHECK(std::ranges::min(sums) > 1);
}

#ifdef _OPENMP
TEST_CASE("inside a caller's OpenMP region") {
  const std::vector<Tensor> expected = threaded_steps();
  const int usual = default_threads();
  std::atomic<int> faults = 0;
#pragma omp parallel num_threads(3)
  faults += threaded_steps() == expected && default_threads() == usual ? 0 : 1;
  CHECK(faults == 0);
}
#endif

#ifndef __SANITIZE_THREAD__  // which cannot follow a thread that starts after a fork
#ifndef _WIN32
TEST_CASE("in a forked child") {
  Predictor predictor(make_cnn(), {.device = {.threads = 2}});
  const Tensor images = randn({8, 1, 28, 28}, 1);
  const Tensor expected = predictor(images);
  const std::vector<Tensor> trained = threaded_steps();
  CHECK(status_of_child(
            [&] { return predictor(images) == expected && threaded_steps() == trained && a_worker_helps(); }) == 0);
}

TEST_CASE("a worker's fault reaches the program's handler, and other signals do not") {
  for (const int fault : {SIGSEGV, SIGFPE, SIGBUS, SIGILL, SIGINT}) {
    static std::atomic<bool> handled = false;
    CHECK(status_of_child([&] {
            std::signal(fault, [](int) { handled = true; });
            return a_worker_helps([&] { std::raise(fault); }) && handled == (fault != SIGINT);
          }) == 0);
  }
}
#endif

#ifdef __linux__
TEST_CASE("workers have the process's cores and priority, whoever calls first") {
  const auto standing = [] {
    cpu_set_t cores{};
    sched_getaffinity(0, sizeof cores, &cores);
    return std::array{CPU_COUNT(&cores), getpriority(PRIO_PROCESS, 0), sched_getscheduler(0)};
  };
  const auto worker_in_child = [&](const std::function<void()>& first) {
    return status_of_child([&] {
      std::array expected = standing();
      expected[0] = cores_of_openmp().value_or(expected[0]);
      first();
      std::array<int, 3> found{};
      return a_worker_helps([&] { found = standing(); }) && found == expected;
    });
  };
  const auto pin = [] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    sched_setaffinity(0, sizeof one, &one);
  };
  const auto be_nice = [] { setpriority(PRIO_PROCESS, 0, 19); };
  const auto change_policy = [] {
    const sched_param priority{};
    sched_setscheduler(0, SCHED_BATCH, &priority);
  };
  const auto be_nice_for_good = [&] {
    if (setuid(65534) == 0) be_nice();
  };
  for (const auto& change : std::array<std::function<void()>, 4>{pin, be_nice, change_policy, be_nice_for_good})
    CHECK(worker_in_child([&] { std::thread([&] { change(), a_worker_helps(); }).join(); }) == 0);
  CHECK(worker_in_child(pin) == 0);
}

TEST_CASE("a device of one thread starts none") {
  CHECK(status_of_child([] {
          const auto threads = [] { return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {}); };
          const auto before = threads();
          Trainer(make_cnn(), SoftmaxCrossEntropy(), Adam(), {.device = {.threads = 1}})
              .fit({randn({64, 1, 28, 28}, 1), rand_integers({64}, 10, 2)}, {.progress = false});
          return threads() == before && a_worker_helps() && threads() > before;
        }) == 0);
}
#endif
#endif

TEST_CASE("OMP_NUM_THREADS is a list of positive integers") {
  for (const char* list : {"4", " 4\t", "+4", "04", "4,2", "4 , 2,1"}) CHECK(detail_::first_thread_count(list) == 4);
  for (const char* other : {"", " ", "0", "-4", "four", "4x", "4.0", "4 2", "4,", ",4", "4,0", "4,x"})
    CHECK_FALSE(detail_::first_thread_count(other));
  CHECK(detail_::first_thread_count("5000000000") == detail_::most_threads);
}

TEST_CASE("the default count follows OMP_NUM_THREADS, or else the cores") {
  const std::optional<int> chosen = detail_::first_thread_count(std::getenv("OMP_NUM_THREADS"));
  if (chosen) CHECK(default_threads() == *chosen);
#ifdef __linux__
  const int quota = detail_::quota_of_cores().value_or(detail_::most_threads);
  cpu_set_t outer{};
  cpu_set_t one{};
  sched_getaffinity(0, sizeof outer, &outer);
  CHECK(default_threads() == chosen.value_or(std::min(cores_of_openmp().value_or(CPU_COUNT(&outer)), quota)));
  CPU_SET(sched_getcpu(), &one);
  sched_setaffinity(0, sizeof one, &one);
  CHECK(default_threads() == chosen.value_or(std::min(cores_of_openmp().value_or(1), quota)));
  sched_setaffinity(0, sizeof outer, &outer);
#endif
}

TEST_CASE("a container's quota, from either version of control groups") {
  const auto quota = [](const std::vector<std::pair<std::string, std::string>>& files) {
    const ScratchFolder root;
    for (const auto& [name, text] : files) {
      std::filesystem::create_directories((root.path() / name).parent_path());
      std::ofstream(root.path() / name) << text << '\n';
    }
    return detail_::quota_of_cores(root.path()).value_or(-1);
  };
  CHECK(quota({}) == -1);
  CHECK(quota({{"proc/self/cgroup", "0::/"}, {"sys/fs/cgroup/cpu.max", "max 100000"}}) == -1);
  CHECK(quota({{"proc/self/cgroup", "0::/"}, {"sys/fs/cgroup/cpu.max", "50000 100000"}}) == 1);
  CHECK(quota({{"proc/self/cgroup", "0::/pod/job"},
               {"sys/fs/cgroup/pod/cpu.max", "250000 100000"},
               {"sys/fs/cgroup/pod/job/cpu.max", "800000 100000"}}) == 3);
  for (const auto& [text, cores] : {std::pair("400000", 4), std::pair("-1", -1)}) {
    CHECK(quota({{"proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/abc\n0::/"},
                 {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", text},
                 {"sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000"}}) == cores);
  }
}

#ifdef __linux__
TEST_CASE("processes share out the quota of each group that they have in common") {
  const ScratchFolder root;
  std::filesystem::create_directories(root.path() / "proc/self");
  std::ofstream(root.path() / "proc/self/cgroup") << "0::/job/task\n";
  std::filesystem::create_directories(root.path() / "sys/fs/cgroup/job/task");
  std::ofstream(root.path() / "sys/fs/cgroup/job/cpu.max") << "1200000 100000\n";
  std::ofstream(root.path() / "sys/fs/cgroup/job/task/cpu.max") << "400000 100000\n";
  const std::uint64_t job = detail_::cpu_quotas(root.path()).at(0).group;
  const std::uint64_t task = detail_::cpu_quotas(root.path()).at(1).group;
  CHECK(detail_::quota_of_cores(root.path(), std::array{job, task, job}) == 4);
  CHECK(detail_::quota_of_cores(root.path(), std::array{job, task, job, task}) == 2);
  CHECK(detail_::quota_of_cores(root.path(), std::array{job, task, job, job, job}) == 3);
}
#endif
