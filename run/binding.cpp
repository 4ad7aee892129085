#include <cotan/run/binding.hpp>
#include <cotan/run/cpu/block_calls.hpp>

namespace cotan::detail_ {
namespace {

/// A prologue runs too seldom to be worth the memory that its calls would take.
const cpu::BlockCalls* calls_to_bind(const Plan::Step& step, Stage stage) {
  return stage != Stage::prologue ? step.kernel.target<cpu::BlockCalls>() : nullptr;
}

std::size_t most_calls(const Plan& plan, Stage stage) {
  std::size_t count = 0;
  for (const Plan::Step& step : plan.steps(stage)) {
    const cpu::BlockCalls* listed = calls_to_bind(step, stage);
    count += (listed != nullptr ? listed->calls.size() : 0) + (step.is_view ? 0 : 1);
  }
  return count;
}

}  // namespace

// The memory holds the calls, then the operands of the whole kernels, and then the temporaries, which all steps share.
Binding::Binding(const Plan& plan, Stage stage) {
  calls_.reserve(most_calls(plan, stage));
  Index temporary_bytes = 0;
  for (const Plan::Step& step : plan.steps(stage)) {
    const cpu::BlockCalls* listed = calls_to_bind(step, stage);
    if (const Kernel& whole = listed != nullptr ? listed->head : step.kernel) {
      calls_.push_back({.whole = kernels_.size()});
      kernels_.push_back({&whole, &step, 0});
    }
    if (listed != nullptr) {
      add_calls(plan, step);
      temporary_bytes = std::max(temporary_bytes, listed->temporary_bytes);
    }
    starts_.push_back(calls_.size());
  }
  Index place = std::ssize(calls_) * Index{sizeof(BoundCall)};
  for (WholeKernel& whole : kernels_) {
    whole.operands = place;
    const Plan::Step& step = *whole.step;
    for (const Id buffer : std::span(plan.operands).subspan(step.first, step.inputs + step.outputs + 1))
      relocations_.push_back({std::exchange(place, place + Index{sizeof(void*)}), buffer, 0});
  }
  temporaries_ = round_up(place, cache_line);
  bytes_ = temporaries_ + temporary_bytes;
}

void Binding::add_calls(const Plan& plan, const Plan::Step& step) {
  using cpu::Address;
  for (const auto& [function, rows, columns, operands] : step.kernel.target<cpu::BlockCalls>()->calls) {
    BoundCall& call = calls_.emplace_back(BoundCall{function, rows, columns});
    for (std::size_t i = 0; i < operands.size(); ++i) {
      const auto& [address, row_step, column_step] = operands[i];
      cpu::Block& block = call.blocks.at(i) = {nullptr, row_step, column_step};
      const Index place = reinterpret_cast<std::byte*>(&block.data) - reinterpret_cast<std::byte*>(calls_.data());
      switch (address.base) {
        case Address::input:
          relocations_.push_back({place, plan.inputs_of(step)[address.buffer], address.offset});
          break;
        case Address::output:
          relocations_.push_back({place, plan.outputs_of(step)[address.buffer], address.offset});
          break;
        case Address::scratch: relocations_.push_back({place, plan.scratch_of(step), address.offset}); break;
        case Address::temporary: to_temporaries_.push_back({place, -1, address.offset}); break;
      }
    }
  }
}

void Binding::lay_out(std::byte* memory) const {
  std::uninitialized_copy(calls_.begin(), calls_.end(), reinterpret_cast<BoundCall*>(memory));
  for (const Relocation& relocation : to_temporaries_) relocation.set(memory, memory + temporaries_);
}

}  // namespace cotan::detail_
