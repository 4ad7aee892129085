#include <cotan/run/cpu/optimizer.hpp>
#include <cotan/run/targets.hpp>
#include <cotan/train/detail/assign.hpp>

namespace cotan::detail_ {

Update assignments(Parameters targets, Vars values) {
  const auto prepare = [](const Preparation& node) -> Kernel {
    if (!node.device.cuda) return cpu::prepare_copies(node);
    std::vector<Kernel> copies;
    for (const Type& type : node.outputs) {
      Preparation one{{type}, {type}, node.device};
      copies.push_back(prepare_copy(one));
    }
    return [copies](Call call) {
      for (const Kernel& copy : copies) {
        copy(call);
        ++call.inputs;
        ++call.outputs;
      }
    };
  };
  return {"update", prepare, std::move(values), std::move(targets)};
}

}  // namespace cotan::detail_
