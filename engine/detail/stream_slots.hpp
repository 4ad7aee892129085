// The inside of a StreamState.
#pragma once

#include <cotan/engine/parameter.hpp>
#include <cotan/engine/stream_state.hpp>
#include <map>

namespace cotan::detail {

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

  Index longest;
  std::optional<Index> axis;
  std::multimap<Index, Parameter> all{};
  std::optional<Form> form{};
};

}  // namespace cotan::detail
