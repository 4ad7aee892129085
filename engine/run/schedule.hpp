// The runnable form of a rewritten graph: kernels in order, with every buffer at a fixed address.
#pragma once

#include <cotan/engine/program.hpp>
#include <cotan/engine/run/machine.hpp>
#include <deque>

namespace cotan::detail {

/// The parts of a run, in order.
enum class Stage : std::uint8_t {
  prologue,  ///< what depends on constants and parameters alone, and so needs no repeating until one of them changes
  forward,
  commit,  ///< the only stage that writes parameters
  backward,
};

/// A kernel that changes parameters in place when `fprop` ends, as an optimizer's step does. Its outputs are the
/// `targets`, holding their old values. One without targets is a check: by throwing, it stops those after it.
struct Update {
  std::function<Kernel(Preparation&)> prepare;
  Vars inputs;
  Parameters targets{};
  /// Whether `prepare` also serves a device with `cuda`.
  bool cuda = false;
};

/// What a schedule has to compute, as Vars of a graph in which every node has a kernel.
struct Demands {
  Vars inputs;  ///< with the output gradients
  Vars outputs;
  Vars gradients;
  std::vector<Update> updates;

  /// Every list of Vars above.
  std::vector<Vars*> lists();
};

class Schedule {
 public:
  Schedule(const Demands& demands, const CompileOptions& options);

  /// The forward stage goes on to the commit. An exception from a kernel comes out as an Error that names its node.
  void run(Stage stage) const;
  /// The same message for a fault that a GPU has recorded by now, once.
  std::optional<std::string> take_fault() const;

  Machine& machine() const { return *machine_; }

  /// Where each of the demanded values is.
  std::vector<std::byte*> inputs, outputs, gradients;

  /// Which inputs any result depends on.
  std::vector<bool> input_needed;

  /// The parameters that are read, and those that are written.
  Parameters reads, writes;
  /// When profiling, one entry a step.
  std::deque<OpTime> times;

  Index arena_bytes() const { return arena_bytes_; }
  Index live_bytes() const { return live_bytes_; }
  std::vector<std::string> ops() const;

 private:
  class Builder;

  struct Step {
    Kernel kernel;
    const Node* node = nullptr;  // null for copies and updates
    Call call{};
    int complaint = 0;
  };

  struct Complaint {
    const Node* node;
    std::function<std::string(Index, Index)> explain;
  };

  void call_kernels(Stage stage, cuda::Queue queue) const;

  Graph graph_;
  std::array<std::vector<Step>, 4> stages_;
  std::vector<void*> addresses_;  // each call's inputs and outputs
  std::vector<Complaint> complaints_;
  bool waits_ = false;  // for a GPU, in the middle of a stage
  Index arena_bytes_ = 0;
  Index live_bytes_ = 0;
  std::unique_ptr<Machine> machine_;
};

/// A kernel that copies its input to its output.
Kernel prepare_copy(Preparation& node);

inline Update assignment(const Parameter& target, const Var& value) { return {prepare_copy, {value}, {target}, true}; }

}  // namespace cotan::detail
