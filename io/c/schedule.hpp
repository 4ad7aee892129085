// A plan as the statements of one C function, with the bodies of its scans in their places and a home for each buffer.
// C may not see one piece of memory as two types, so each dtype has an arena of its own.
#pragma once

#include <cotan/io/c/pure.hpp>
#include <cotan/io/c/text.hpp>
#include <cotan/ops/math/loop.hpp>
#include <map>

namespace cotan::c {

struct Buffer {
  enum class Place : std::uint8_t { arena, constant, input, output, state };

  Place place;
  DType dtype;
  Index size;
  /// Its first element in the arena, or its position among the inputs, the outputs or the state.
  Index number = 0;
  const Tensor* constant = nullptr;
};

/// A buffer, or in a loop one step's slice of it.
struct Slot {
  std::size_t buffer;
  Position position{};

  bool operator==(const Slot&) const = default;
};

struct Statement {
  enum class Kind : std::uint8_t {
    step,
    copy,
    begin_loop,  ///< its outputs are the scan's
    end_loop,    ///< its inputs are all the scan's operands, which must last until then
  };

  Kind kind;
  std::vector<Slot> inputs{};
  /// Those of a loop with sums go on with f64 room for each sum that is narrower.
  std::vector<Slot> outputs{};
  const Graph* graph = nullptr;
  const Node* node = nullptr;
  /// The elements of a copy, or the steps of a loop.
  Index count = 0;
  std::string counter{};
  bool reverse = false;
};

/// The function must outlive it.
struct Schedule {
  explicit Schedule(const PureFunction& function);

  std::vector<Buffer> buffers;
  std::vector<Statement> statements;
  /// In elements.
  std::map<DType, Index> arenas;
};

/// The loop of an op that is one.
const detail::Loop* loop_of(const OpPtr& op);

/// Whether a store gathers in room of its own.
bool is_narrow_sum(const detail::Loop& loop, const detail::Loop::Store& store);

/// Moves new state straight into its place where that is safe, and lays out the arenas.
void place_buffers(Schedule& schedule);

}  // namespace cotan::c
