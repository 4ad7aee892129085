// The function that the gradient checker tests, how to run it, and the copies of it that serve as references.
#pragma once

#include <cotan/engine/counter.hpp>
#include <cotan/engine/function.hpp>
#include <cotan/run/program.hpp>
#include <valarray>

namespace cotan::detail_ {

/// A function at one point: some outputs of a graph, and values for the inputs and parameters that they depend on.
struct Subject {
  struct Source {  // NOLINT(bugprone-exception-escape): as for the move of a Tensor
    std::string name;
    Var var;
    Tensor value;
    bool checked;  ///< whether the gradient is taken for it
  };

  Vars outputs;
  std::vector<Source> sources;

  const Graph& graph() const { return outputs.at(0).graph(); }
  Vars checked() const;
  /// For each value of the graph, whether a gradient can pass from it to one of `checked()`.
  std::vector<bool> active_values() const;

  /// The outputs and then the sources, and the same subject with others in their places, whose dtypes may differ.
  Vars roots() const;
  Subject with_roots(const Vars& roots) const;

  /// The values of those sources that are inputs.
  Feed feed() const;
  std::vector<Tensor> evaluate(const CompileOptions& options) const { return evaluate_all(outputs, feed(), options); }

  /// The gradients for `wrt`, or else for `checked()`, given constant output gradients.
  Subject differentiated(const std::vector<Tensor>& output_gradients, const Vars& wrt = {}) const;
};

/// Calls `function` on a new input of `graph` for each value. The floating-point ones are checked.
Subject traced(const Function& function, const std::vector<Tensor>& values, const Graph& graph, Line line);

/// A subject that is compiled once, to run at many points.
class CompiledSubject {
 public:
  CompiledSubject(const Subject& subject, const CompileOptions& options)
      : outputs_(subject.outputs), feed_(subject.feed()), program_(compile(outputs_, options)) {}

  /// The outputs, with other values for some inputs in this run alone.
  std::vector<Tensor> run(const Feed& changes = {});

 private:
  Vars outputs_;
  Feed feed_;
  Program program_;
};

/// The elements of several tensors, end to end, and back again as f64 tensors with the shapes of some Vars.
using Elements = std::valarray<double>;
Elements raveled(const std::vector<Tensor>& tensors);
std::vector<Tensor> unraveled(const Elements& elements, const Vars& like);

/// The length of a vector, from its elements. It squares only their ratios, which cannot overflow.
class Length {
 public:
  void add(double element) {
    const double size = std::abs(element);
    if (size > largest_) {
      squares_ = 1 + squares_ * (largest_ / size) * (largest_ / size);
      largest_ = size;
    } else if (size != 0 && std::isfinite(largest_)) {
      squares_ += (size / largest_) * (size / largest_);
    }
  }

  double value() const { return largest_ * std::sqrt(squares_); }

 private:
  double largest_ = 0, squares_ = 0;
};

/// The largest magnitude and the root mean square of a tensor's finite elements.
double largest_size(const Tensor& tensor);
double typical_size(const Tensor& tensor);
bool all_finite(const Tensor& tensor);

Vars floating(Vars vars);

/// A random weight, signed and never near zero. Ones would miss any mistake that sums to zero, as in batch norm.
inline double draw_weight(Stream stream, Index i) {
  const double draw = 2 * stream.uniform(i) - 1;
  return draw + std::copysign(0.5, draw);
}
std::vector<Tensor> draw_output_gradients(const Vars& outputs, Stream stream);

/// The gradient as a function of the inputs and of the output gradients, which are its last sources.
Subject gradient_function(Subject subject, Stream stream);

/// No rewrites and one thread, on the instruction set of `device`.
CompileOptions plain_options(const Device& device);

/// A copy with each scan written out step by step, so that the ops inside can be seen and changed.
Subject unrolled(const Subject& subject);
bool has_scan(const Subject& subject);

/// An unrolled copy in f64, in which parameters are inputs too. A node that has no f64 kernel runs in f32, between
/// casts, and is described in `narrow_nodes`.
Subject widened(const Subject& subject, std::vector<std::string>* narrow_nodes = nullptr);

/// A copy in which each stop_gradient is a constant, with the value that it has now. They are described in `held`. One
/// that a bprop has added is not held: nobody asked for a derivative that treats it as a constant.
Subject with_held_values(const Subject& subject, const Device& device, std::vector<std::string>& held);

inline int significant_bits(DType dtype) {
  constexpr std::array bits{24, 53, 11, 8, 64, 64};
  return bits.at(static_cast<std::size_t>(dtype));
}

/// The least precise dtype that the outputs depend on.
DType least_precise(const Subject& subject);

/// How far each value of a computation may be off.
struct Precision {
  double error;  // relative
  double least;  // a value below this may become 0
};

/// The precision of the subject's least precise dtype, or the user's `tolerance` if it is coarser.
Precision precision_of(const Subject& subject, double tolerance);

/// For each element of the `outputs` of a widened subject, about how far rounding could move it. It is the
/// largest change over some runs in which every value is rounded to a randomly scaled grid.
std::vector<Tensor> rounding_noise(const Subject& wide, const std::vector<Tensor>& outputs, Precision precision,
                                   int runs, const Device& device);

}  // namespace cotan::detail_
