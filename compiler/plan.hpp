// A plan is what compiling ends in, and it is data: steps in order, and buffers at offsets into memory that the plan
// does not own. It has no address in it, so it can be bound to any arena, and be printed.
#pragma once

#include <cotan/compiler/computation.hpp>
#include <cotan/compiler/target.hpp>

namespace cotan::detail_ {

struct Plan {
  enum class Place : std::uint8_t {
    arena,      ///< inputs, and the values of one run
    kept,       ///< the results of the prologue, which last from run to run
    constant,   ///< the tensor of the node that makes `value`
    parameter,  ///< an entry of `parameters`
    loop,       ///< in a loop's body, an input or a result, which the loop gives an address at each step
  };

  struct Buffer {
    Place place = Place::arena;
    Index offset = 0;  ///< or the number of the parameter, or the position among the inputs and then the outputs
    Index bytes = 0;
    Id value = -1;  ///< of the graph, which gives its type. Scratch memory and the targets of updates have none.
  };

  struct Step {
    const Node* node = nullptr;  ///< null for an update, or for a copy that saves a value from being overwritten
    Id name = -1;                ///< without a node, an entry of `names`
    /// Its buffers are entries of `operands` from `first`: the inputs, the outputs, and the scratch memory.
    Index first = 0;
    Id inputs = 0;
    Id outputs = 0;
    /// A view's output is its first input's buffer under another type. Every other step has a kernel.
    bool is_view = false;
    Kernel kernel{};
    int reporter = 0;  ///< an entry of `reporters`, counted from 1
  };

  /// What a GPU's fault means. See Preparation::explain.
  struct Reporter {
    const Node* node;
    std::function<std::string(Index, Index)> explain;
  };

  const std::vector<Step>& steps(Stage stage) const { return stages[static_cast<std::size_t>(stage)]; }
  std::span<const Id> inputs_of(const Step& step) const { return std::span(operands).subspan(step.first, step.inputs); }
  std::span<const Id> outputs_of(const Step& step) const {
    return std::span(operands).subspan(step.first + step.inputs, step.outputs);
  }
  Id scratch_of(const Step& step) const { return operands[step.first + step.inputs + step.outputs]; }
  const Tensor& constant(const Buffer& buffer) const;

  /// One short line, as in "main.cpp:12: matmul(f32[32,784], f32[784,10])".
  std::string describe(const Step& step) const;

  Graph graph;
  std::array<std::vector<Step>, all_stages.size()> stages{};
  std::vector<Buffer> buffers{};
  std::vector<Id> operands{};
  std::vector<std::string> names{};
  std::vector<Reporter> reporters{};

  /// All that are read or written. Those that are written come first.
  Parameters parameters{};
  Index written = 0;

  /// The buffer of each value of the computation, and whether any result depends on each input.
  std::vector<Id> inputs{}, outputs{}, gradients{};
  std::vector<bool> input_needed{};

  Index arena_bytes = 0;
  Index kept_bytes = 0;
  /// The most of both that is in use at one time.
  Index live_bytes = 0;
  /// Whether some kernel waits for a GPU.
  bool waits = false;
};

/// The last pass. Every node of the graph must have a kernel.
Plan make_plan(const Computation& computation, const Compilation& how);

/// A line for each step.
std::ostream& operator<<(std::ostream& stream, const Plan& plan);

}  // namespace cotan::detail_
