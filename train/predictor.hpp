// Running a trained model. A predictor compiles it for inference, with batch norm folded into the weights, and follows
// later changes to them. Each thread needs a predictor of its own, and those may share a model that has its
// shapes, unless it draws or updates state even in inference. Give each thread a `clone` of such a one.
#pragma once

#include <cotan/engine/program.hpp>
#include <cotan/layers/layer.hpp>

namespace cotan {

struct PredictorOptions {
  /// The most samples that go through the model at a time.
  Index batch = 256;
  /// Decides the parameters and the random streams that have no value yet.
  std::uint64_t seed = 0;
  Device device{};
  Index max_arena_bytes = CompileOptions().max_arena_bytes;
  /// Each input shape has a program, and so many of the latest are kept. They share one arena.
  Index kept_programs = 32;
};

class Predictor {
 public:
  explicit Predictor(Layer model, const PredictorOptions& options = {});
  Predictor(Predictor&&) noexcept;
  Predictor& operator=(Predictor&&) noexcept;
  ~Predictor();

  /// The first axis counts the samples, of which there may be any number.
  Tensor operator()(const Tensor& input, Line line = Line::current()) { return call({&input, 1}, line).at(0); }
  /// The same for a model with any number of inputs and outputs.
  std::vector<Tensor> call(std::span<const Tensor> inputs, Line line = Line::current());
  std::vector<Tensor> call(std::initializer_list<Tensor> inputs, Line line = Line::current()) {
    return call(std::span(inputs), line);
  }

  /// For real-time loops: one batch of this shape, from span to span. On the device `{.threads = 1, .onednn = false}`,
  /// a call with a shape whose program is kept is free of allocations, locks and system calls.
  void run(const Shape& shape, std::span<const float> input, std::span<float> output, Line line = Line::current());
  void run(const Shape& shape, std::span<const double> input, std::span<double> output, Line line = Line::current());

 private:
  struct Data;
  std::unique_ptr<Data> data_;
};

}  // namespace cotan
