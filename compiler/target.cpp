#include <cotan/compiler/target.hpp>

namespace cotan::detail_ {
namespace {

const BuiltInKernel* built_in_kernel(const Target& target, const Op& op) {
  const auto found = target.kernels->find(typeid(op));
  return found != target.kernels->end() ? &found->second : nullptr;
}

}  // namespace

bool Compilation::has_kernel(const OpPtr& op, const Types& inputs) const {
  const BuiltInKernel* built_in = built_in_kernel(target, *op);
  return built_in != nullptr ? built_in->serves(op, inputs) : op->has_kernel(inputs, device);
}

Kernel Compilation::prepare(const OpPtr& op, StepPreparation& node) const {
  const BuiltInKernel* built_in = built_in_kernel(target, *op);
  Kernel kernel = built_in != nullptr ? built_in->prepare(op, node) : op->prepare(node);
  const bool is_view =
      node.outputs.size() == 1 && !node.inputs.empty() && node.outputs[0].bytes() == node.inputs[0].bytes();
  if (!kernel && !is_view) {
    fail("its member prepare returned no kernel, which says that the only output is the first input's buffer, but ",
         "setup gave ", node.outputs);
  }
  node.in_place = std::clamp(node.in_place, 0, static_cast<int>(node.inputs.size()));
  return kernel;
}

bool Compilation::runs(std::string_view name) const {
  return rewrites.built_in && std::ranges::count(rewrites.skip, name) == 0;
}

}  // namespace cotan::detail_
