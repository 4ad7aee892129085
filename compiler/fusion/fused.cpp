#include <cotan/compiler/fusion/fused.hpp>
#include <cotan/run/cpu/loop.hpp>
#include <cotan/run/loop.hpp>
#include <numeric>

namespace cotan::detail {

std::string Fused::name() const {
  constexpr std::size_t longest = 48;
  std::vector<std::string> seen;
  std::string text;
  for (const FusedPart& part : parts) {
    const std::string own = part.op->name();
    if (std::ranges::count(seen, own) > 0) continue;
    if (text.size() + own.size() > longest) return text + "+...";
    text += (text.empty() ? "" : "+") + seen.emplace_back(own);
  }
  return text;
}

Kernel Fused::prepare(Preparation& node) const {
  if (!head) {
    node.internal.aliases = continued;
    return prepare_loop(node, loop);
  }
  Preparation own{head_inputs, head_outputs, node.device};
  Kernel first = head->prepare(own);
  node.scratch_bytes = own.scratch_bytes;
  allow_overwriting(node, loop);
  std::erase_if(node.internal.aliases, [](const Alias& alias) { return alias.output == 0; });  // the head's
  for (int input = 0; input < own.in_place; ++input) node.internal.aliases.push_back({.output = 0, .input = input});
  node.internal.aliases.insert(node.internal.aliases.end(), continued.begin(), continued.end());
  cpu::LoopKernel loop_kernel(node, loop, own.internal.epilogue_parts);
  if (!own.internal.row_wise) node.internal.row_wise.reset();
  if (node.internal.row_wise) {
    node.internal.row_wise->rows = std::gcd(node.internal.row_wise->rows, own.internal.row_wise->rows);
    node.internal.row_wise->work += own.internal.row_wise->work;
    std::vector<bool>& split = node.internal.row_wise->split_inputs;
    for (std::size_t i = 0; i < head_inputs.size(); ++i) split[i] = split[i] && own.internal.row_wise->split_inputs[i];
  }
  return [first = std::move(first), epilogue = std::move(loop_kernel)](Call call) {
    call.internal.epilogue = &epilogue;
    if (!epilogue.reduces()) return first(call);
    epilogue.start(call);
    first(call);
    epilogue.finish(call);
  };
}

bool Fused::operator==(const Fused& other) const {
  return invariant && other.invariant && loop == other.loop && outputs == other.outputs &&
         continued == other.continued && head_inputs == other.head_inputs &&
         (head && other.head ? head->equals(*other.head) : head == other.head);
}

std::span<const FusedPart> parts_of(const OpPtr& op) {
  const auto* fused = op_cast<Fused>(op);
  return fused != nullptr ? std::span(fused->parts) : std::span<const FusedPart>();
}

}  // namespace cotan::detail
