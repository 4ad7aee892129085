#include <cotan/ops/math/elementwise.hpp>
#include <cotan/run/cpu/fused.hpp>
#include <cotan/run/cpu/loop.hpp>
#include <cotan/run/cpu/matmul.hpp>
#include <cotan/run/targets.hpp>

namespace cotan::cpu {

using detail::Alias;
using detail::Fused;
using detail::StepPreparation;

namespace {

/// Whether the second call takes the first one's result as a whole row, and nothing else reads that.
bool only_passes_on(std::span<const BlockCalls::Entry> calls) {
  if (calls.size() < 2 || calls[1].rows != 1 || calls[1].columns != calls[0].columns) return false;
  const Address& result = calls[0].operands[0].address;
  const auto is_result = [&](const BlockCalls::Operand& operand) { return operand.address == result; };
  if (std::count_if(calls[1].operands.begin() + 1, calls[1].operands.end(), is_result) != 1 ||
      std::ranges::count(calls[1].operands, 1, &BlockCalls::Operand::column_step) != std::ssize(calls[1].operands))
    return false;
  for (const BlockCalls::Entry& call : calls.subspan(1)) {
    if (&call != &calls[1] && std::any_of(call.operands.begin() + 1, call.operands.end(), is_result)) return false;
    if (is_result(call.operands[0])) return true;
  }
  return result.base == Address::temporary;
}

/// Lets a product of one row take over an addition and a ReLU that follow it, while its sums are in registers.
void absorb_into_row(BlockCalls& list, DType dtype, Isa isa) {
  std::vector<BlockCalls::Entry>& calls = list.calls;
  const auto [row, rectified_row, add, relu] = on_float(dtype, [&]<class T>(T) {
    return on_isa(isa, [columns = calls[0].columns](auto set) {
      return std::array{row_function<set, T>(columns, false), row_function<set, T>(columns, true),
                        vector_function<set, T>(functors::All::position<functors::Add>(), true),
                        vector_function<set, T>(functors::All::position<functors::Relu>(), true)};
    });
  });
  for (const BlockFunction next : {add, relu}) {
    if (calls[0].function != row || !only_passes_on(calls) || calls[1].function != next) continue;
    std::vector<BlockCalls::Operand>& own = calls[0].operands;
    const std::vector<BlockCalls::Operand>& its = calls[1].operands;
    if (next == add) own.push_back(its[its[1].address == own[0].address ? 2 : 1]);
    if (next == relu) calls[0].function = rectified_row;
    own[0] = its[0];
    calls.erase(calls.begin() + 1);
  }
}

}  // namespace

Kernel prepare_fused(const Fused& op, StepPreparation& node) {
  if (!op.head) {
    node.aliases = op.continued;
    return prepare_loop(node, op.loop);
  }
  constexpr Index in_cache = 1024;  // elements, which can as well wait until the head has ended
  std::optional<BlockCalls> tail;
  if (op.loop.size() <= in_cache) tail = LoopKernel(node, op.loop).as_calls();
  StepPreparation head{{op.head_inputs, op.head_outputs, node.device}, {}, tail ? nullptr : &op.loop};
  head.outputs.insert(head.outputs.end(), node.outputs.begin() + std::ssize(head.outputs), node.outputs.end());
  Kernel kernel = detail::compilation_for({.device = node.device}).prepare(op.head, head);
  node.scratch_bytes = head.scratch_bytes;
  allow_overwriting(node, op.loop);
  std::erase_if(node.aliases, [](const Alias& alias) { return alias.output == 0; });  // the head's
  for (int input = 0; input < head.in_place; ++input) node.aliases.push_back({.output = 0, .input = input});
  node.aliases.insert(node.aliases.end(), op.continued.begin(), op.continued.end());
  if (!tail) return kernel;
  BlockCalls both = tail->after(kernel);
  absorb_into_row(both, op.head_outputs[0].dtype, node.device.isa);
  return both;
}

}  // namespace cotan::cpu
