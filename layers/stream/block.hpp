// Builds a trial again for one block. block.cpp walks its nodes, parts.cpp builds an op for a part of the steps, and
// reading.cpp and generated.cpp give that op its operands.
#pragma once

#include <cotan/engine/detail/follow.hpp>
#include <cotan/engine/detail/stream_slots.hpp>
#include <cotan/layers/stream/trial.hpp>
#include <cotan/ops/nodes/history.hpp>
#include <cotan/ops/scan.hpp>
#include <map>
#include <set>

namespace cotan::detail_ {

/// A value of the trial that has the steps. After t blocks, its first t * steps() + ahead positions are known, however
/// the sequence goes on. A pad before it puts it ahead, and a window that reads later steps puts it behind.
struct Flow {
  /// The last steps() of those positions. Any below 0 hold nothing of use.
  Var block;
  AxisPlace place;
  Index ahead = 0;
  /// If it is ahead: the positions that are known before the first block, and the number that they all are, if so.
  Var prelude{};
  std::optional<double> fill{};
  /// If it is behind: the node that put it there.
  const Node* late = nullptr;
  /// Whether it is [samples, steps, channels] only for a window's sake.
  bool channels_first = false;

  Index steps() const { return place.length(block.type()); }
};

/// Some positions of a value that has `steps` in a block, counted from where the block starts. With 0 steps, they are
/// counted from where the sequence starts, and lie in the prelude.
struct Part {
  Index first, count, steps;

  auto operator<=>(const Part&) const = default;
};

inline constexpr const char* reads_later_steps = "it reads later steps, and a model can stream only if it is causal";

class Block {
 public:
  /// The inputs with a place have the steps. They hold so many `units`, of which `count` are real, or else all.
  Block(const Trial& trial, Vars inputs, const std::vector<AxisPlace>& places, Index units, Var count);

  /// Adds the nodes and declares the updates. It can be called once.
  void build();

  Vars outputs;
  std::vector<AxisPlace> output_places;
  /// The new value of each parameter that it updates.
  Vars updates;

  /// These tell of as much as was built, also after a refusal.
  Index most_units = 0;      ///< the most equal parts of the block that each have a whole count of every value's steps
  Index missing_factor = 1;  ///< what a refused block must be multiplied by, to be a multiple of a stride
  bool meets_layer = false;  ///< whether a 1-D convolution or pool, a loop or attention runs along the steps
  bool has_state = false;    ///< whether anything is kept between blocks
  bool takes_count = true;   ///< see StreamLayout
  /// What its sequence masks are made from.
  Vars mask_lengths;

 private:
  // block.cpp
  void visit_all(const Vars& roots, Id first_node);
  void visit(const Node& node);
  void visit_fixed(const Node& node);
  void visit_unknown(const Node& node, AxisPlace place);
  bool visit_special(const Node& node);
  bool visit_lowering(const Node& node);
  /// Visits the nodes from number `first_node` in the place of `node`.
  void visit_instead(const Node& node, const Vars& outputs, Id first_node);
  void visit_own_stream(const Node& node, const OwnStream& layer);
  void visit_end(const Node& node, const Passage& passage);
  void visit_attention(const Node& node);
  /// How many steps the outputs have in a block. It refuses operands that do not line up.
  Index steps_through(const Node& node, const Passage& passage);
  /// All of the outputs' flow but its values.
  Flow progress_through(const Node& node, const Passage& passage, Index steps) const;
  void pass(const Node& node, const Passage& passage);
  void add_flow(Id value, Flow flow);
  void inherit_end(Id value, Id source);
  void finish();
  /// How many more positions a value has in the trial than its blocks would give.
  Index excess(Id value, AxisPlace place, Index steps) const;
  const Flow* flow_of(Id value) const;
  /// A value without the steps.
  Var fixed(Id value) const;

  // parts.cpp. Each gives the node's outputs for a part of those that have the steps.
  Vars on_part(const Node& node, const Passage& passage, Part part);
  Vars kept_apart(const Node& node, const Passage& passage, Part part);
  Var sliced(const Node& node, const Passage& passage, Part part);
  Var inserted(const Node& node, const Passage& passage, Part part);
  Var windowed(const Node& node, const Passage& passage, Part part);
  Var scattered(const Node& node, const Passage& passage, Part part);
  Scanned carried(const Node& node, const Passage& passage, Part part);
  Scanned scanned(const Node& node, const Passage& passage, Part part, const Vars& state);
  Var causal_attention(const Node& node, Part part);

  // reading.cpp
  /// A part of any value that has the steps at `place`.
  Var read(Id value, AxisPlace place, Part part);
  /// For a window: the positions that `rows` picks, counted from part.first, with `padding` for those below 0. Unless
  /// the part `looks_back` to earlier blocks, the rows must be neighbours.
  Var read(const Flow& flow, Part part, const Recall& rows, std::optional<double> padding);
  static bool looks_back(const Flow& flow, Part part) { return part.steps > 0 && part.first < flow.ahead; }
  Var read_prelude(const Flow& flow, Part part, double padding) const;
  /// A ring for `capacity` earlier steps of a block [repeats, steps, width], which each call adds the block to.
  Var history(const Var& rows, Index capacity, bool channels_first = false);
  /// State that starts as `initial`, and its value now.
  std::pair<Parameter, Var> state(const Var& initial, StreamSlots::Note::Kind kind = StreamSlots::Note::other);
  StreamSlots::Note& note_on(const Var& slot) const;
  void update(const Parameter& state, const Var& value);

  /// For a value with so many steps in a block, as i64 scalars: the steps before this block, and the real ones in it.
  Var now(Index steps) const;
  Var real(Index steps) const;
  /// i64[count]: the positions in the whole sequence. With `valid`, those outside the real steps are moved into them.
  Var positions(Part part, bool valid = false) const;
  /// bool[count]: whether each position is at least 0. It is empty if all are.
  Var has_begun(Part part) const;
  /// Integers are checked where they are used, so in the padding of a block they repeat the last real step.
  Var with_valid_padding(const Var& block, AxisPlace place) const;
  /// The last real step of a part, or `before` if it has none.
  Var last_real(const Var& x, int axis, Part part, const Var& before) const;

  // generated.cpp
  Var generate_part(Id value, AxisPlace place, Part part);
  void make_flow(Id value, AxisPlace place, Index steps);
  Var mask_of(const Var& mask, Part part);
  Var look_up(const Var& table, AxisPlace place, Part part);

  const Trial& trial_;
  Graph graph_;
  Index units_;
  Var count_;
  Index given_steps_ = 0, trial_steps_ = 0;  // of the first input that has them
  Parameter clock_;                          // counts the units so far
  Var clock_now_;

  std::map<Id, Flow> flows_, channels_last_;
  std::map<Id, Var> rebuilt_;  // values without the steps that depend on the stream
  /// Of those, the ones that depend on the first step, on the last so far, or on steps that have not come.
  struct End {
    enum Kind : std::uint8_t { first, last, late } kind;
    const Node* node;
  };
  std::map<Id, End> ends_;
  std::set<Id> used_;
  std::map<std::pair<Id, Part>, Var> generated_;
  std::map<std::tuple<Id, Index, std::optional<double>>, std::pair<Var, Var>> histories_;  // with the rows that go in

  /// With lengths: how many steps of each sample are real, and of how many. Padding may then come before more real
  /// steps only if all state stands still in it.
  Var lengths_, longest_;
  bool counts_padding_ = false;
};

/// A value as [repeats, steps, width], and back as a value like `type`.
Var as_rows(const Var& x, AxisPlace place);
Var from_rows(const Var& rows, const Type& type, AxisPlace place);

inline Type with_steps(Type type, AxisPlace place, Index steps) {
  if (place.has_axis()) type.shape[place.axis] = place.outer * steps;
  return type;
}

/// A list with an entry for each step, so that it broadcasts along `axis` of a value of this rank.
Var along_axis(const Var& list, int axis, int rank);

}  // namespace cotan::detail_
