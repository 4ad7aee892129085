// The updates of an optimizer's step, in the order in which they run.
#pragma once

#include <cotan/ops/logic.hpp>
#include <cotan/train/detail/finiteness.hpp>

namespace cotan::detail {

/// The same update, skipped in the steps in which `due` is false.
inline Update only_when(const Var& due, Update update) {
  update.prepare = [prepare = update.prepare, last = std::ssize(update.inputs)](Preparation& node) -> Kernel {
    return [kernel = prepare(node), last, on_gpu = node.device.cuda](Call call) {
      cuda::Queue queue = *call.queue;
      queue.only_if = call.in<bool>(last);
      call.queue = &queue;
      if (on_gpu || *queue.only_if) kernel(call);
    };
  };
  update.inputs.push_back(due);
  return update;
}

/// The same for a plain update.
inline Update chosen_by(const Var& due, Update update) {
  for (std::size_t i = 0; i < update.targets.size(); ++i)
    update.inputs[i] = where(due, update.inputs[i], due.graph().parameter(update.targets[i]));
  return update;
}

/// What comes before the rule in a step: its gradients, checked, accumulated and clipped.
struct StepDraft {
  std::vector<Update> as_kernels(const Update& update) const {
    return in_order(check.update(), due.has_value() ? only_when(due, update) : update);
  }

  std::vector<Update> as_plain(const Update& guards, const Update& update) const {
    return in_order(guards, due.has_value() ? chosen_by(due, update) : update);
  }

  std::vector<Update> in_order(const Update& first, const Update& last) const {
    std::vector<Update> all{first};
    all.insert(all.end(), accumulation.begin(), accumulation.end());
    all.push_back(last);
    return all;
  }

  Vars gradients;
  Vars rows;                      // of each table whose gradient stays sparse
  std::vector<Parameters> slots;  // each parameter, and then the rule's state for it
  FinitenessCheck check;
  std::vector<Update> accumulation;
  Var due;  // with accumulation, whether the weights move in this step
};

}  // namespace cotan::detail
