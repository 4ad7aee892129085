// The inside of a StreamState.
#pragma once

#include <cotan/engine/parameter.hpp>
#include <cotan/engine/stream_state.hpp>
#include <map>

namespace cotan::detail {

struct StreamSlots {
  /// An error if the stream has had another count of samples since it was reset.
  void require_samples(Index count);

  /// The value that a model asks for as its `number`th. Each count of samples has its own.
  Parameter slot(Index number, const Type& type);

  Index longest;
  std::optional<Index> axis;
  std::multimap<Index, Parameter> all{};
  Index samples = -1;
};

}  // namespace cotan::detail
