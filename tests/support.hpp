// What the tests share.
#pragma once

#include <doctest/doctest.h>

#include <cmath>
#include <cotan/cotan.hpp>
#include <cotan/engine/counter.hpp>

using namespace cotan;

inline constexpr double inf = std::numeric_limits<double>::infinity();
inline constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

Tensor tensor(const Shape& shape, const std::vector<double>& values, DType dtype = DType::f32);

/// The outcome of a comparison, which doctest prints if it is false.
struct Outcome {
  std::string problem;

  explicit operator bool() const { return problem.empty(); }
  friend std::ostream& operator<<(std::ostream& stream, const Outcome& outcome) { return stream << outcome.problem; }
};

#undef near  // a macro of windows.h

/// Each element must be within tolerance * max(1, |expected|). NaN matches NaN, and an infinity itself.
Outcome near(const Tensor& found, const Tensor& expected, double tolerance);
Outcome near(const Tensor& found, const std::vector<double>& expected, double tolerance = 1e-6);

/// Whether `action` throws an Error whose message contains `text`.
Outcome fails_with(const std::string& text, const std::function<void()>& action);
#define CHECK_FAILS(text, ...) CHECK(fails_with(text, [&] { (void)(__VA_ARGS__); }))

struct Results {
  Tensor y;
  std::vector<Tensor> gradients;  // for the floating-point inputs, and then for `more`
};

/// Whether COTAN_TEST_DEVICE is cuda. The GPU is then all the devices, and runs every function that is not `lowered`.
bool testing_gpu();

/// One fprop and bprop of a function with one output. `dy` is seeded noise unless it is given.
Results run_function(const Function& function, const std::vector<Tensor>& inputs, CompileOptions options = {},
                     const std::optional<Tensor>& dy = {}, Phase phase = Phase::train, const Layer* more = nullptr);

template <FunctionOfVars F>
Function as_function(F function) {
  return [function](const Vars& inputs) { return detail_::call_with(function, inputs); };
}

template <FunctionOfVars F>
Results run(const F& function, const std::vector<Tensor>& inputs, const CompileOptions& options = {},
            const std::optional<Tensor>& dy = {}) {
  return run_function(as_function(function), inputs, options, dy);
}

/// The same for a layer, with the gradients of its parameters too.
Results run_layer(const Layer& layer, const std::vector<Tensor>& inputs, const std::optional<Tensor>& dy = {},
                  Phase phase = Phase::train, const CompileOptions& options = {});

Outcome near(const Results& found, const Results& expected, double tolerance);

/// Every instruction set of this machine, on one thread and on three, and then the default device.
std::vector<Device> all_devices();
std::string describe(const Device& device);

/// No fused op and no rewrite.
CompileOptions lowered();

/// How many seeds the randomized tests try: `usual`, or what COTAN_SEEDS says.
std::uint64_t seed_count(std::uint64_t usual);

/// Seeded choices.
class Dice {
 public:
  explicit Dice(std::uint64_t seed) : stream_(seed) {}

  Index roll(Index sides) { return stream_.below(sides, rolls_++); }

  template <class T>
  T pick(const std::vector<T>& choices) {
    return choices.at(roll(std::ssize(choices)));
  }

 private:
  Stream stream_;
  std::uint64_t rolls_ = 0;
};

/// What `action` writes to standard error.
std::string warnings_of(const std::function<void()>& action);

/// Copies of all parameters and state.
std::vector<Tensor> values_of(const Layer& layer);

Index count_ops(const Program& program, const std::string& name);

/// The network of the Fashion-MNIST example.
Layer make_cnn();

/// A file with these bytes, which lasts as long as the object.
class ScratchFile {
 public:
  explicit ScratchFile(const std::string& bytes = "");
  ScratchFile(const ScratchFile&) = delete;
  ScratchFile& operator=(const ScratchFile&) = delete;
  ~ScratchFile();
  const std::filesystem::path& path() const { return path_; }
  std::string contents() const;

 private:
  std::filesystem::path path_;
};

/// An empty folder, likewise.
class ScratchFolder {
 public:
  ScratchFolder();
  ScratchFolder(const ScratchFolder&) = delete;
  ScratchFolder& operator=(const ScratchFolder&) = delete;
  ~ScratchFolder();
  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_ = ScratchFile().path();
};

inline Table table_of(const std::string& text, const CsvOptions& options = {}) {
  return read_csv(ScratchFile(text).path(), options);
}
