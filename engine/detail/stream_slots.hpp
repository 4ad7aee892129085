// The inside of a StreamState.
#pragma once

#include <cotan/engine/parameter.hpp>
#include <cotan/engine/stream_state.hpp>
#include <map>

namespace cotan::detail_ {

struct StreamSlots {
  /// What the blocks of one stream have in common.
  struct Form {
    /// Of its input, with 0 for the steps.
    Shape shape;
    int axis = 1;
    Index slots = 0;

    bool operator==(const Form&) const = default;
  };

  /// An error if the stream has had blocks of another form since it was reset.
  void go_on_with(const Form& block) {
    if (form != block) start_with(block);
  }
  void start_with(const Form& block);

  /// The value that a model asks for as its `number`th. Each count of samples has its own.
  Parameter slot(Index number, const Type& type);

  /// What a slot is, for migrating a checkpoint of release 1.1. One without a note is a layer's own.
  struct Note {
    enum Kind : std::uint8_t { carried, history, clock, other } kind = carried;
    /// The steps in a unit: of a history's value, or where a clock is first read as a position.
    Index steps = 1;
    /// How many windows share a history, and whether they take [samples, channels, steps].
    Index readers = 0;
    bool channels_first = false;
  };

  Index longest;
  std::optional<Index> axis;
  std::multimap<Index, Parameter> all{};
  std::optional<Form> form{};
  std::map<const void*, Note> notes{};
  /// The state of such a checkpoint, until there are slots to take it.
  std::vector<Tensor> released{};
};

}  // namespace cotan::detail_
