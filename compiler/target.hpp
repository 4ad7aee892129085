// What the passes may assume of whoever runs or prints a plan. The compiler knows no back end: each describes itself.
#pragma once

#include <cotan/compiler/options.hpp>
#include <cotan/engine/apply.hpp>
#include <typeindex>
#include <unordered_map>

namespace cotan::detail_ {

struct Compilation;
struct Computation;
struct Loop;

/// An output that may reuse an input's buffer. Where it is `required`, the kernel goes on writing a buffer that nothing
/// else reads.
struct Alias {
  int output;
  int input;
  bool required = false;

  bool operator==(const Alias&) const = default;
};

/// What a product does to its sums while they are still in registers: it adds a bias to each row, and applies a ReLU.
struct Finish {
  /// Which of the step's inputs has the bias, and from which element on.
  std::optional<int> bias{};
  Index start = 0;
  bool rectified = false;

  template <class T>
  const T* bias_in(const Call& call) const {
    return bias ? call.in<T>(*bias) + start : nullptr;
  }
};

/// A Preparation, with what only cotan's own kernels use.
struct StepPreparation : Preparation {
  std::vector<Alias> aliases{};
  Finish finish{};
  /// Elementwise work that a product or a norm must pass its first output to, while that is still in the cache. The
  /// outputs of the loop then follow the op's own.
  const Loop* epilogue = nullptr;
};

/// The kernel of one of cotan's own ops. A user's op brings its kernel along.
struct BuiltInKernel {
  /// For other inputs the op is widened or lowered.
  std::function<bool(const OpPtr& op, const Types& inputs)> serves;
  std::function<Kernel(const OpPtr& op, StepPreparation& node)> prepare;
};

/// By the op's type.
using KernelTable = std::unordered_map<std::type_index, BuiltInKernel>;

inline constexpr auto all_inputs = [](const auto&, const Types&) { return true; };
inline constexpr auto all_but_halves = [](const auto&, const Types& inputs) { return !any_half(inputs); };

/// An entry of such a table. Both functions take the op's struct first.
template <class Definition, class Prepare, class Serves = decltype(all_but_halves)>
KernelTable::value_type kernel_of(Prepare prepare, Serves serves = {}) {
  return {typeid(OpOf<Definition>),
          {[serves](const OpPtr& op, const Types& inputs) { return serves(*op_cast<Definition>(op), inputs); },
           [prepare](const OpPtr& op, StepPreparation& node) { return prepare(*op_cast<Definition>(op), node); }}};
}

/// How a kernel wants its weights rearranged.
struct Packing {
  /// Which input the weights are, and their type afterwards.
  Index input;
  Type type;
  /// The target's number for the algorithm that reads them.
  int algorithm;
  /// Equal for two kernels that can read the same copy.
  std::string layout;
  /// Whether it is worth a step of its own even if it serves one kernel once.
  bool always;

  bool operator==(const Packing&) const = default;
};

/// The sizes from which cutting a batch into tiles pays. Work is counted in additions.
struct TileLimits {
  /// A tensor of so many bytes is worth keeping in the cache, and a kernel's call is worth so many.
  Index large_bytes = 32 << 10;
  Index call_bytes = 16 << 10;
  /// What a thread's cache has room for: of one tensor, and of all that a tile's kernels touch in turn.
  Index tensor_bytes = 256 << 10;
  Index total_bytes = 2 << 20;
  /// How many bytes of data, or how much work, a tile must have for each byte of the partial sums that it writes.
  Index per_summed_byte = 16;
  /// What a thread needs: in all, in each step, and in a step that threads share by themselves.
  Index thread_work = 1 << 16;
  Index step_work = 1 << 10;
  Index shared_step_work = 1 << 17;
  Index thread_rows = 4;
  /// How many bytes a chain must keep in the cache for each addition that it repeats where tiles overlap.
  Index per_repeated_work = 12;
};

struct Target {
  const KernelTable* kernels = nullptr;
  /// A kernel that copies its input to its output.
  Kernel (*prepare_copy)(Preparation& node) = nullptr;
  /// Whether a fused loop can end in a sum or a maximum, and whether it can run inside a product or a norm.
  bool loops_reduce = false;
  bool epilogues = false;
  /// Whether a 1x1 convolution is better done as a matrix product.
  bool prefers_products = false;
  /// Whether enough kernels read 16-bit floats that an op is better lowered than widened, if it has no kernel either
  /// way.
  bool reads_halves = false;
  /// Without these, nothing is packed or tiled.
  std::optional<Packing> (*packing)(const Graph& graph, const Node& node, const Device& device) = nullptr;
  std::optional<TileLimits> tiles{};
  /// A printer's own pass, which follows tiling and sees the constants that a loop's body captures, and whether an op
  /// that it has made takes an epilogue.
  Computation (*lower)(const Computation& computation, const Compilation& how) = nullptr;
  bool (*is_own_contraction)(const OpPtr& op) = nullptr;
};

struct Arena;

/// The CompileOptions, with what users never set.
struct Compilation : CompileOptions {
  Target target;
  /// For trainers and predictors, whose programs take turns to use one block of memory.
  std::shared_ptr<Arena> arena{};

  bool has_kernel(const OpPtr& op, const Types& inputs) const;
  /// It must give a kernel, unless the output can be the first input's buffer.
  Kernel prepare(const OpPtr& op, StepPreparation& node) const;

  /// Whether the pass or the rule of this name is to run.
  bool runs(std::string_view name) const;
};

}  // namespace cotan::detail_
