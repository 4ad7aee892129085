// Tries a model on longer inputs, to see what it would be as a stream along some axes. Nothing of that lasts.
#pragma once

#include <cotan/layers/stream/stream.hpp>
#include <cotan/layers/stream/trial.hpp>

namespace cotan::detail_ {

/// For each input, where it is supposed to have the steps.
using Places = std::vector<AxisPlace>;

inline std::size_t first_with_steps(const Places& places) {
  return std::ranges::find_if(places, &AxisPlace::has_axis) - places.begin();
}

/// What comes of streaming along some places.
struct Verdict {
  Places places{};
  StreamLayout layout{};
  /// Why it cannot be done, unless that is empty.
  std::string refusal{};
  /// See Block. After a refusal they tell of the nodes before it.
  bool meets_layer = false;
  bool has_state = false;
  /// Whether the model takes only one length there.
  bool is_fixed = false;

  bool streams_with_state() const { return refusal.empty() && (meets_layer || has_state); }
};

class Prober {
 public:
  /// It first traces the model on the block as it is, which gives the parameters their shapes.
  Prober(const Function& model, const Vars& block);

  /// Nothing, unless the model takes several lengths there.
  std::optional<Verdict> at_free_length(const Places& places) const;
  /// At the one length that it takes: the block's, or what an imported model asks for.
  Verdict at_fixed_length(const Places& places) const;

  /// Whether the model takes these places longer, and gives the same types of outputs then.
  bool hides_length(const Places& places) const;

  /// The model on the block as it is, or else why that failed. A block can be too short for a model that streams.
  std::optional<Trial> as_given;
  std::string given_error;

 private:
  Index steps_of(const Places& places, std::size_t input) const;
  /// The types at which the first input with the steps has `length` of them, and the others are in proportion.
  std::vector<std::optional<Type>> lengthened(const Places& places, Index length) const;
  std::optional<Types> outputs_at(const Places& places, Index length) const;
  /// Makes the stream for a block of `steps` from a trial of each length. They must all give the same.
  Verdict rehearse(const Places& places, Index steps, std::vector<Index> lengths) const;

  const Function& model_;
  const Vars& block_;
  Graph graph_;
  Shape wanted_shape_;
};

}  // namespace cotan::detail_
