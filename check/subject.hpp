// What the gradient checker works on, and the copies of it that it replays.
#pragma once

#include <cotan/engine/counter.hpp>
#include <cotan/run/program.hpp>

namespace cotan::detail {

/// A function at one point: some outputs of a graph, and values for the inputs and parameters that they depend on.
struct Subject {
  struct Source {  // NOLINT(bugprone-exception-escape): as for the move of a Tensor
    std::string name;
    Var var;
    Tensor value;
    bool checked;
  };

  Vars outputs;
  std::vector<Source> sources;

  const Graph& graph() const { return outputs.at(0).graph(); }
  Vars checked() const;
  /// Every value that the outputs depend on, in order.
  Vars live_values() const;
  /// For each value of the graph, whether a gradient can pass from it to one of `checked()`.
  std::vector<bool> active_values() const;

  /// The values of those sources that are inputs.
  Feed feed() const;

  /// The gradients for `checked()`, given constant output gradients.
  Subject differentiated(const std::vector<Tensor>& output_gradients) const {
    return differentiated(output_gradients, checked());
  }
  Subject differentiated(const std::vector<Tensor>& output_gradients, const Vars& wrt) const;
};

Vars floating(Vars vars);
bool all_finite(const Tensor& tensor);

/// Signed, and never near zero: all ones would miss any mistake that sums to zero, as those of batch norm do.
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

/// That of the subject's least precise dtype, or the user's `tolerance` if it is coarser.
Precision precision_of(const Subject& subject, double tolerance);

/// For each element of each output of a widened subject, about how far rounding could move it. It is the
/// largest change over some runs in which every value is rounded to a randomly scaled grid.
std::vector<std::vector<double>> rounding_noise(const Subject& wide, Precision precision, int runs,
                                                const Device& device);

}  // namespace cotan::detail
