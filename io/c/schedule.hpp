// A plan as the statements of one C function, with the bodies of its scans in their places and a home for each buffer.
// C may not see one piece of memory as two types, so each dtype has an arena of its own.
#pragma once

#include <cotan/compiler/plan.hpp>
#include <cotan/io/c/ops.hpp>
#include <cotan/run/targets.hpp>
#include <map>

namespace cotan::c {

/// What the programs write, and the settings that they read.
Parameters state_of(const std::vector<detail_::PlainProgram>& programs);

/// A plan without updates or parameters. Its inputs are the program's, and then `state`. Its outputs are the program's,
/// its gradients, the new values of its updates' targets, and its checks. All other parameters become constants, and so
/// does whatever follows from those alone.
detail_::Plan plan_without_state(const detail_::PlainProgram& program, const Parameters& state);

/// The member of `memory` that is a dtype's arena.
inline std::string arena_name(DType dtype) { return message("work_", dtype); }

struct Buffer {
  enum class Place : std::uint8_t { arena, constant, argument, state };

  Place place;
  DType dtype;
  Index size;
  /// The C array that holds it, unless it is a constant, and its first element there.
  std::string array;
  Index offset = 0;
  const Tensor* constant = nullptr;
  bool is_read = true;
};

/// A buffer, or in a loop one step's slice of it.
struct Slot {
  std::size_t buffer;
  Position position{};

  auto operator<=>(const Slot&) const = default;
};

struct Statement {
  enum class Kind : std::uint8_t {
    step,
    straight,  ///< a run of steps as `text`, whose `parameters` are its inputs and outputs
    copy,
    begin_loop,  ///< its outputs are the scan's
    end_loop,    ///< its inputs are all the scan's operands, which must last until then
  };

  Kind kind;
  std::vector<Slot> inputs{};
  /// After that of cached attention comes one for a query's weights.
  std::vector<Slot> outputs{};
  const Graph* graph = nullptr;
  const Node* node = nullptr;
  /// The elements of a copy, or the steps of a loop or a run.
  Index count = 0;
  std::string counter{};
  bool reverse = false;
  std::string text{};
  std::vector<std::string> parameters{};
};

struct Schedule {
  /// `members` has the name in `memory` of each parameter of `state`.
  Schedule(const detail_::PlainProgram& program, const Parameters& state, const std::vector<std::string>& members);

  detail_::Plan plan;
  std::vector<Buffer> buffers;
  std::vector<Statement> statements;
  /// The size of each, in elements.
  std::map<DType, Index> arenas;
};

/// The loop that an op prints as, or null.
const detail_::Loop* loop_of(const OpPtr& op);

/// The contraction that an op is, or that its loop is the epilogue of, or null.
const Contraction* contraction_of(const OpPtr& op);

/// Joins each run of steps that are better done on scalars.
void straighten(Schedule& schedule);

/// Moves each step that adds a block to a history to the first time at which it can do that in place, so that the block
/// need not be kept.
void place_records(Schedule& schedule);

/// Moves new state and the outputs straight into their places where that is safe, and lays out the arenas.
void place_buffers(Schedule& schedule);

}  // namespace cotan::c
