// The back ends as the compiler sees them, and the updates that programs are compiled with.
#pragma once

#include <cotan/compiler/computation.hpp>
#include <cotan/compiler/target.hpp>
#include <cotan/ops/math/loop.hpp>
#include <cotan/ops/window.hpp>

namespace cotan::cpu {
detail_::Target target();
}

namespace cotan::cuda {
/// It exists only if `has_cuda`.
detail_::Target target();
}  // namespace cotan::cuda

namespace cotan::detail_ {

/// With the target of the options' device.
Compilation compilation_for(const CompileOptions& options);

/// The same for programs that take turns to use one block of memory.
Compilation sharing_an_arena(const CompileOptions& options);

inline bool has_kernel(const OpPtr& op, const Types& inputs, const Device& device) {
  return compilation_for({.device = device}).has_kernel(op, inputs);
}

/// The kernels of the ops that are a Loop, which both devices run, with a device's own.
KernelTable with_loop_kernels(KernelTable own);

/// Which inputs some kernels serve, on either device.
inline constexpr auto channels_last = [](const auto& op, const Types& inputs) {
  return op.options.layout == Layout::channels_last && !any_half(inputs);
};
inline constexpr auto unless_adding_halves = [](const auto& op, const Types& inputs) {
  return !op.adds() || !any_half(inputs);
};

/// For a kernel that needs nothing from its op's struct.
auto by_types(auto prepare) {
  return [prepare](const auto&, StepPreparation& node) { return prepare(node); };
}

/// Tells the node which of its outputs may overwrite which of its inputs.
void allow_overwriting(StepPreparation& node, const Loop& loop);

/// On either device. A GPU's loops do not reduce.
Kernel prepare_loop(StepPreparation& node, const Loop& loop);
Kernel prepare_copy(Preparation& node);

inline Update assignment(const Parameter& target, const Var& value) {
  return {"assign", prepare_copy, {value}, {target}};
}

/// A step's updates as they run, and as an exporter gets them. A plain one only stores its inputs in its targets.
struct StepUpdates {
  std::vector<Update> kernels{}, plain{};
};

/// What a program was compiled from, with plain updates.
struct PlainProgram {
  Computation computation;
  RewriteOptions rewrites;
  bool winograd;
};

}  // namespace cotan::detail_
