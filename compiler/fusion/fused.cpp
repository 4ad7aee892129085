#include <cotan/compiler/fusion/fused.hpp>
#include <numeric>

namespace cotan::detail_ {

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

bool Fused::operator==(const Fused& other) const {
  return invariant && other.invariant && loop == other.loop && outputs == other.outputs &&
         continued == other.continued && head_inputs == other.head_inputs &&
         head_result_is_private == other.head_result_is_private &&
         (head && other.head ? head->equals(*other.head) : head == other.head);
}

std::span<const FusedPart> parts_of(const OpPtr& op) {
  const auto* fused = op_cast<Fused>(op);
  return fused != nullptr ? std::span(fused->parts) : std::span<const FusedPart>();
}

}  // namespace cotan::detail_
