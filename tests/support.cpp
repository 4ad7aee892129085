#define DOCTEST_CONFIG_IMPLEMENT
#include "support.hpp"

#include <unistd.h>

#include <cotan/engine/detail/shapes.hpp>
#include <fstream>
#include <iomanip>
#include <iostream>

bool testing_gpu() {
  const char* device = std::getenv("COTAN_TEST_DEVICE");
  return device != nullptr && device == std::string("cuda");
}

int main(int argc, char** argv) {
  if (!testing_gpu() || cuda_obstacle().empty()) return doctest::Context(argc, argv).run();
  std::cout << "skipped: " << cuda_obstacle() << '\n';
  return 1;
}

Tensor tensor(const Shape& shape, const std::vector<double>& values, DType dtype) {
  return Tensor(shape, values).to(dtype);
}

Outcome near(const Tensor& found, const Tensor& expected, double tolerance) {
  if (found.shape() != expected.shape()) return {message("found ", found.type(), ", expected ", expected.type())};
  const std::vector<double> a = found.to_vector();
  const std::vector<double> b = expected.to_vector();
  for (Index i = 0; i < std::ssize(a); ++i) {
    const bool same = a[i] == b[i] || (std::isnan(a[i]) && std::isnan(b[i]));
    if (same || (std::isfinite(b[i]) && std::abs(a[i] - b[i]) <= tolerance * std::max(1.0, std::abs(b[i])))) continue;
    return {message(std::setprecision(15), "at ", unravel(i, found.shape()), " of ", found.type(), " found ", a[i],
                    ", expected ", b[i])};
  }
  return {};
}

Outcome near(const Tensor& found, const std::vector<double>& expected, double tolerance) {
  return near(found.reshaped({found.size()}), Tensor({std::ssize(expected)}, expected), tolerance);
}

Outcome near(const Results& found, const Results& expected, double tolerance) {
  if (const Outcome y = near(found.y, expected.y, tolerance); !y) return {"y: " + y.problem};
  if (found.gradients.size() != expected.gradients.size()) return {"the counts of gradients differ"};
  for (std::size_t i = 0; i < found.gradients.size(); ++i) {
    const Outcome gradient = near(found.gradients[i], expected.gradients[i], tolerance);
    if (!gradient) return {message("gradient ", i, ": ", gradient)};
  }
  return {};
}

Outcome fails_with(const std::string& text, const std::function<void()>& action) {
  try {
    action();
  } catch (const Error& error) {
    const std::string said = error.what();
    return {said.find(text) == std::string::npos ? "the error says: " + said : ""};
  }
  return {"there was no error"};
}

Results run_function(const Function& function, const std::vector<Tensor>& inputs, CompileOptions options,
                     const std::optional<Tensor>& dy, Phase phase, const Layer* more) {
  const Graph graph(phase);
  Vars vars;
  Vars wrt;
  for (const Tensor& input : inputs) {
    vars.push_back(graph.input("x", input.shape(), input.dtype()));
    if (is_floating(input.dtype())) wrt.push_back(vars.back());
  }
  const Var y = function(vars).at(0);
  const Parameters parameters = more != nullptr ? more->parameters() : Parameters();
  options.wrt = {wrt, parameters};
  if (testing_gpu() && options.rewrites.rules.empty()) options.device.cuda = true;
  Program program = compile(y, options);
  for (std::size_t i = 0; i < inputs.size(); ++i) program.set(vars[i], inputs[i]);
  program.set_output_gradient(
      y, dy ? dy->to(y.dtype()).reshaped(y.shape()) : randn(y.shape(), 99, DType::bf16).to(y.dtype()));
  program.fprop();
  program.bprop();
  Results results{program.value(y), {}};
  for (const Var& var : wrt) results.gradients.push_back(program.gradient(var));
  for (const Parameter& parameter : parameters) results.gradients.push_back(program.gradient(parameter));
  return results;
}

Results run_layer(const Layer& layer, const std::vector<Tensor>& inputs, const std::optional<Tensor>& dy, Phase phase,
                  const CompileOptions& options) {
  return run_function(as_function(layer), inputs, options, dy, phase, &layer);
}

std::vector<Device> all_devices() {
  if (testing_gpu()) return {{.cuda = true}};
  std::vector<Device> devices;
  for (const Isa isa : available_isas()) {
    for (const int threads : {1, 3}) devices.push_back({.threads = threads, .isa = isa});
  }
  devices.emplace_back();
  return devices;
}

std::string describe(const Device& device) {
  if (device.cuda) return "the GPU";
  return message(device.isa, ", ", device.threads, " threads");
}

CompileOptions lowered() { return {.rewrites = {.built_in = false, .rules = {lower_everything}}}; }

std::uint64_t seed_count(std::uint64_t usual) {
  const char* given = std::getenv("COTAN_SEEDS");
  return given != nullptr ? std::stoull(given) : usual;
}

std::vector<Tensor> values_of(const Layer& layer) {
  std::vector<Tensor> values;
  for (const Parameters& list : {layer.parameters(), layer.state()}) {
    for (const Parameter& parameter : list) values.push_back(parameter.value());
  }
  return values;
}

Index count_ops(const Program& program, const std::string& name) { return std::ranges::count(program.ops(), name); }

Layer make_cnn() {
  const auto block = [](Index channels) {
    return Sequential{Conv2d(channels, {.padding = 1, .bias = false}), SpatialBatchNorm(), ReLU(), MaxPool2d(2)};
  };
  return Sequential{block(32), block(64), Flatten(), Linear(128, {.bias = false}), BatchNorm(), ReLU(), Linear(10)};
}

ScratchFile::ScratchFile(const std::string& bytes) {
  static int count = 0;
  path_ = std::filesystem::temp_directory_path() / message("cotan-test-", getpid(), "-", count++);
  std::ofstream(path_, std::ios::binary) << bytes;
}

ScratchFile::~ScratchFile() {
  std::error_code ignored;
  std::filesystem::remove(path_, ignored);
}

std::string ScratchFile::contents() const {
  std::ifstream file(path_, std::ios::binary);
  return {std::istreambuf_iterator(file), {}};
}

ScratchFolder::ScratchFolder() { std::filesystem::create_directory(path_); }

ScratchFolder::~ScratchFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string warnings_of(const std::function<void()>& action) {
  std::ostringstream text;
  const auto restore = [](std::streambuf* outer) { std::cerr.rdbuf(outer); };
  const std::unique_ptr<std::streambuf, decltype(restore)> outer(std::cerr.rdbuf(text.rdbuf()));
  action();
  return text.str();
}
