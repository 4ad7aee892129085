// Streaming is a transform. A model is traced on a long sequence, and the axis of the steps is followed through the
// trace. Each op is then built again for one block: a window that looks back gets a history, and a carried state lasts
// from call to call. Whatever else depends on the steps is refused, and what does not is left alone.
#pragma once

#include <cotan/engine/detail/follow.hpp>
#include <cotan/engine/function.hpp>

namespace cotan::detail_ {

/// Where a model's operands have the steps.
struct StreamLayout {
  struct Steps {
    /// Without an axis, an input is the same for all steps, and an output is that of the sequence so far.
    AxisPlace place{};
    /// How many positions the smallest block has there. Each block is a whole number of such *units*.
    Index unit = 0;
    /// Whether an input without an axis says how many of the block's steps are real in each sample.
    bool is_lengths = false;

    Type resized(Type type, Index units) const {
      if (place.has_axis()) type.shape[place.axis] = place.outer * unit * units;
      return type;
    }
  };

  std::vector<Steps> inputs{}, outputs{};
  /// A length at which the model can be traced, in units. It is 0 if the model has no steps, and is called as it is.
  Index trial = 0;
  /// Whether a block can end early. It cannot if a layer keeps state of its own.
  bool takes_count = false;

  /// The first input that has the steps.
  std::size_t first() const { return std::ranges::find_if(inputs, &Steps::unit) - inputs.begin(); }
};

/// For inputs of a graph that streams, which hold a block of any size.
StreamLayout stream_layout(const Function& model, const Vars& block);

/// Adds the model's outputs for the next block, and declares the updates of the stream's state. With `count`, an i64
/// scalar, only so many of the block's units are real. The others change no state and no real output. They must still
/// hold valid data, such as copies of the last real step.
Vars next_block(const Function& model, const Vars& block, const StreamLayout& layout, const Var& count = {});

/// For a layer that is called in a graph that streams. The outermost is transformed, with all the layers inside it.
Vars call_in_stream(const Function& forward, const Vars& inputs);

}  // namespace cotan::detail_
