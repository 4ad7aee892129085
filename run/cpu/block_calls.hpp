// A kernel that is a fixed list of calls, as most steps of a small network are. Binding looks inside it, and gives
// each call its addresses once.
#pragma once

#include <cotan/engine/kernel.hpp>
#include <cotan/run/cpu/elementwise.hpp>

namespace cotan::cpu {

/// The most memory for what passes between the calls of one kernel, which thus stays in the first-level cache.
inline constexpr Index most_temporary_bytes = 16 << 10;

/// A place among the buffers of a node.
struct Address {
  enum Base : std::uint8_t { input, output, scratch, temporary };

  Base base;
  int buffer = 0;    ///< which input or output
  Index offset = 0;  ///< in bytes

  std::byte* in(const Call& call, std::byte* temporaries) const {
    if (base == input) return const_cast<std::byte*>(call.in<std::byte>(buffer)) + offset;
    if (base == output) return call.out<std::byte>(buffer) + offset;
    return (base == scratch ? call.scratch_memory : temporaries) + offset;
  }
  bool operator==(const Address&) const = default;
};

struct BlockCalls {
  /// A Block without its data.
  struct Operand {
    Address address;
    Index row_step = 0;
    Index column_step = 1;
  };

  struct Entry {
    BlockFunction function;
    Index rows, columns;
    std::vector<Operand> operands;  ///< the result first
  };

  std::vector<Entry> calls;
  Index temporary_bytes = 0;
  /// A kernel of any other kind, which runs before the calls.
  Kernel head{};

  /// These calls after another kernel of the same node.
  BlockCalls after(const Kernel& first) const {
    const auto* same_kind = first.target<BlockCalls>();
    BlockCalls both = same_kind != nullptr ? *same_kind : BlockCalls{{}, 0, first};
    both.calls.insert(both.calls.end(), calls.begin(), calls.end());
    both.temporary_bytes = std::max(both.temporary_bytes, temporary_bytes);
    return both;
  }

  /// For where it is not bound: in a prologue, under the options for debugging, and in the checker.
  void operator()(const Call& call) const {
    if (head) head(call);
    alignas(detail_::cache_line) std::array<std::byte, most_temporary_bytes> temporaries;
    for (const auto& [function, rows, columns, operands] : calls) {
      std::array<Block, 4> blocks{};
      std::ranges::transform(operands, blocks.begin(), [&](const Operand& operand) {
        return Block{operand.address.in(call, temporaries.data()), operand.row_step, operand.column_step};
      });
      function(rows, columns, blocks[0], blocks[1], blocks[2], blocks[3]);
    }
  }
};

}  // namespace cotan::cpu
