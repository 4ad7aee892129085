// What a model remembers between the blocks of a stream: the earlier steps that its windows read, its carried states,
// and the count of steps. It belongs to whoever runs the stream and not to the model, so that many streams can share
// one model. `Predictor` and `Trainer` keep one if their option `stream` is set.
#pragma once

#include <cotan/engine/shape.hpp>
#include <memory>
#include <optional>

namespace cotan {

class StreamState;
namespace detail_ {
struct StreamSlots;
StreamSlots& slots_of(const StreamState& stream);
}  // namespace detail_

/// A shared handle. The graphs that have it among their options go on where the last of their programs stopped.
class StreamState {
 public:
  /// Attention without a window has room for the keys and values of `longest` steps. For `axis`, see PredictorOptions.
  explicit StreamState(Index longest = 1024, std::optional<Index> axis = {});

  Index longest() const;

  /// Back to the start of a stream, where every value is zeros. It allocates nothing.
  void reset() const;

 private:
  friend detail_::StreamSlots& detail_::slots_of(const StreamState& stream);

  std::shared_ptr<detail_::StreamSlots> slots_;
};

}  // namespace cotan
