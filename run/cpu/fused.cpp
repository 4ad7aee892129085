#include <cotan/compiler/packed.hpp>
#include <cotan/ops/math/elementwise.hpp>
#include <cotan/run/cpu/convolution.hpp>
#include <cotan/run/cpu/fused.hpp>
#include <cotan/run/cpu/loop.hpp>
#include <cotan/run/targets.hpp>

namespace cotan::cpu {

using namespace detail_;

namespace {

/// Whether the head's kernel does a `Finish`.
bool can_finish(const Fused& op, const Device& device) {
  if (!op.head_result_is_private || std::ranges::count(op.head_inputs, 0, &Type::size) > 0) return false;
  const auto* packed = op_cast<Packed>(op.head);
  const OpPtr& head = packed != nullptr ? packed->op : op.head;
  if (const auto* product = op_cast<MatMul>(head)) return !product->transpose_a;
  const auto* convolution = op_cast<Convolution>(head);
  if (convolution == nullptr || convolution->unknown == Unknown::w) return false;
  return Algorithm::direct ==
         (packed != nullptr ? Algorithm(packed->packing.algorithm)
                            : algorithm_for(convolution->sizes(op.head_inputs), op.head_outputs[0].dtype, device));
}

Loop::Value head_result(const Loop& loop) {
  return static_cast<Loop::Value>(std::ranges::find(loop.loads, true, &Loop::Load::is_output) - loop.loads.begin());
}

/// The instruction that alone reads the head's result, if it has this functor.
template <class Functor>
const Loop::Instruction* next_instruction(const Loop& loop) {
  const Loop::Value result = head_result(loop);
  const auto next = std::ranges::find_if(loop.instructions, [&](const auto& one) { return one.reads(result) > 0; });
  return loop.reads(result) == 1 && next != loop.instructions.end() &&
                 next->functor == functors::All::position<Functor>()
             ? &*next
             : nullptr;
}

/// Takes an instruction out of the loop, so that the head's result can stand for its value. Returns false if the loop
/// would then overwrite that result while it still needs it.
bool hand_to_head(Loop& loop, const Loop::Instruction& instruction) {
  Loop rest = loop;
  rest.replace(static_cast<Loop::Value>(std::ssize(loop.loads) + (&instruction - loop.instructions.data())),
               head_result(loop));
  const Loop::Value result = head_result(rest);
  const auto in_place = std::ranges::find(rest.stores, 0, &Loop::Store::output);
  if (in_place != rest.stores.end() && in_place->value != result && !rest.may_overwrite(rest.loads[result], *in_place))
    return false;
  loop = std::move(rest);
  return true;
}

/// What is added to the head's result, if that is loaded, and the same for each row.
std::optional<Loop::Load> bias_of(const Loop::Instruction& add, const Loop& loop, Index columns) {
  const Loop::Value other = add.operands.at(add.operands[0] == head_result(loop) ? 1 : 0);
  if (other >= std::ssize(loop.loads)) return std::nullopt;
  const Loop::Load& load = loop.loads[other];
  const Access one_row({loop.size() / columns, columns}, {0, 1}, load.access.start);
  return load.access == one_row ? std::optional(load) : std::nullopt;
}

/// Moves a bias and a ReLU from the start of an epilogue into the head, whose result has so many columns.
Finish take_finish(Loop& loop, Index columns) {
  Finish finish;
  if (const Loop::Instruction* add = next_instruction<functors::Add>(loop)) {
    const std::optional<Loop::Load> bias = bias_of(*add, loop, columns);
    if (bias && hand_to_head(loop, *add)) finish = {bias->buffer, bias->access.start};
  }
  const Loop::Instruction* relu = next_instruction<functors::Relu>(loop);
  finish.rectified = relu != nullptr && hand_to_head(loop, *relu);
  const Loop::Value result = head_result(loop);
  std::erase_if(loop.stores, [&](const Loop::Store& store) { return store.output == 0 && store.value == result; });
  return finish;
}

}  // namespace

Kernel prepare_fused(const Fused& op, StepPreparation& node) {
  if (!op.head) {
    node.aliases = op.continued;
    return prepare_loop(node, op.loop);
  }
  Loop loop = op.loop;
  const Finish finish = can_finish(op, node.device) ? take_finish(loop, op.head_outputs[0].shape.back()) : Finish();

  constexpr Index in_cache = 1024;  // elements, which can as well wait until the head has ended
  std::optional<BlockCalls> tail;
  if (!loop.stores.empty() && loop.size() <= in_cache) tail = LoopKernel(node, loop).as_calls();
  StepPreparation head{
      {op.head_inputs, op.head_outputs, node.device}, {}, finish, tail || loop.stores.empty() ? nullptr : &loop};
  head.outputs.insert(head.outputs.end(), node.outputs.begin() + std::ssize(head.outputs), node.outputs.end());
  Kernel kernel = compilation_for({.device = node.device}).prepare(op.head, head);
  node.scratch_bytes = head.scratch_bytes;
  allow_overwriting(node, loop);
  std::erase_if(node.aliases, [](const Alias& alias) { return alias.output == 0; });  // the head's
  for (int input = 0; input < head.in_place; ++input) node.aliases.push_back({.output = 0, .input = input});
  node.aliases.insert(node.aliases.end(), op.continued.begin(), op.continued.end());
  return tail ? tail->after(kernel) : kernel;
}

}  // namespace cotan::cpu
