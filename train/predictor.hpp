// Running a trained model. A predictor compiles it for inference, with batch norm folded into the weights, and follows
// later changes to them. Each thread needs a predictor of its own. Those may share a model, even one that another
// thread is training: a call sees the weights of one step, or if it has several batches and a step comes between, it is
// an error.
#pragma once

#include <cotan/layers/layer.hpp>
#include <cotan/run/program.hpp>
#include <ranges>

namespace cotan {

struct PredictorOptions {
  /// How many samples go through the model at a time, if that changes no result. A model that mixes samples or depends
  /// on their count gets them all at once: see docs/training.md.
  Index batch = 256;
  /// Decides the parameters and the random streams that have no value yet.
  std::uint64_t seed = 0;
  Device device{};
  Index max_arena_bytes = CompileOptions().max_arena_bytes;
  /// Each input shape has a program, and so many of the latest are kept: with -1, as many as fit in 256 MiB, and in a
  /// stream at least 64. They share one arena. On the CPU, all programs of the model with an equal device share one
  /// copy of the folded and packed weights. Neither counts towards that limit.
  Index kept_programs = -1;
  /// Each call is then the next block of a stream, and gives what the model would give there for the whole sequence. A
  /// model that is not causal is an error. The state is the predictor's own. All samples run as one batch, and their
  /// count can change only after `reset_stream`. The first call also prepares for all blocks with fewer steps.
  bool stream = false;
  /// How many steps attention without a window has room for.
  Index longest_stream = 1024;
  /// The inputs go to the model as they are, and are not cut into batches: for graphs, and other data whose first axis
  /// does not count samples. Inputs and outputs may then have any shapes.
  bool whole = false;
  /// The axis of the inputs that counts a stream's steps. Otherwise it is the one along which the model's 1-D
  /// convolutions, pools and loops run, or else axis 1.
  std::optional<Index> stream_axis{};
};

class Predictor {
 public:
  explicit Predictor(Layer model, const PredictorOptions& options = {});
  Predictor(Predictor&&) noexcept;
  Predictor& operator=(Predictor&&) noexcept;
  ~Predictor();

  /// Unless the inputs are taken `whole`, the first axis counts the samples, of which there may be any number.
  Tensor operator()(const Tensor& input, Line line = Line::current()) { return call({&input, 1}, line).at(0); }
  /// The same for a model with any number of inputs and outputs.
  std::vector<Tensor> call(std::span<const Tensor> inputs, Line line = Line::current());
  std::vector<Tensor> call(std::initializer_list<Tensor> inputs, Line line = Line::current()) {
    return call(std::span(inputs), line);
  }

  /// For real-time loops: one batch of this shape, from span to span. On the device `{.threads = 1}`,
  /// a call with a shape that has been seen, or with a stream's block that is no longer than an earlier one, is free of
  /// allocations, locks and system calls. It waits only while another thread is writing the model, or folding and
  /// packing what was written.
  void run(const Shape& shape, std::span<const float> input, std::span<float> output, Line line = Line::current());
  void run(const Shape& shape, std::span<const double> input, std::span<double> output, Line line = Line::current());

  /// Elements in memory of the caller's, of any dtype: a span, an array, a vector or a tensor.
  struct Input {
    template <class Elements>
    Input(const Shape& shape, const Elements& elements)
        : type{dtype_of<std::ranges::range_value_t<Elements>>(), shape},
          data(std::data(elements)),
          size(std::ssize(elements)) {}
    Input(const Tensor& tensor) : type(tensor.type()), data(tensor.data()), size(tensor.size()) {}

    Type type;
    const void* data;
    Index size;
  };
  struct Output {
    template <std::ranges::contiguous_range Elements>
      requires std::ranges::borrowed_range<Elements>
    Output(Elements&& elements)  // NOLINT(bugprone-forwarding-reference-overload): an Output is no range
        : dtype(dtype_of<std::ranges::range_value_t<Elements>>()),
          data(std::data(elements)),
          size(std::ssize(elements)) {}
    Output(Tensor& tensor) : dtype(tensor.dtype()), data(tensor.data()), size(tensor.size()) {}

    DType dtype;
    void* data;
    Index size;
  };

  /// The same for any count of inputs and outputs: `run({{{1, 1, 8}, x}, {{1}, tokens}}, {y, z})`. There may be fewer
  /// outputs than the model gives.
  void run(std::span<const Input> inputs, std::span<const Output> outputs, Line line = Line::current());
  void run(std::initializer_list<Input> inputs, std::initializer_list<Output> outputs, Line line = Line::current()) {
    run(std::span(inputs), std::span(outputs), line);
  }

  /// Starts the stream again. It is as fit for a real-time loop as `run` is.
  void reset_stream();

 private:
  struct Data;
  std::unique_ptr<Data> data_;
};

}  // namespace cotan
