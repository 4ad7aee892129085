// What a model remembers between the blocks of a stream: recurrent states, the tails of causal convolutions, the keys
// and values of attention, and positions. It belongs to whoever runs the stream and not to the model, so that many
// streams can share one model. `Predictor` and `Trainer` keep one if their option `stream` is set.
#pragma once

#include <cotan/engine/parameter.hpp>
#include <map>

namespace cotan {

/// A shared handle. The graphs that have it among their options go on where the last of their programs stopped.
class StreamState {
 public:
  /// Attention without a window has room for the keys and values of `longest` steps.
  explicit StreamState(Index longest = 1024);

  Index longest() const;

  /// Back to the start of a stream, where every value is zeros. It allocates nothing.
  void reset() const;

  /// An error if the stream has had another count of samples since it was reset.
  void require_samples(Index samples) const;

  /// The value that a model asks for as its `number`th. Each count of samples has its own.
  Parameter slot(Index number, const Type& type) const;
  const std::multimap<Index, Parameter>& slots() const;

 private:
  struct Data;
  std::shared_ptr<Data> data_;
};

}  // namespace cotan
