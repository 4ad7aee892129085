// A predictor's stream takes blocks of any size without compiling. Its first block gets a program for each *rung* of a
// ladder of sizes up to its own: 0, 1, 2, 3, 4, 6, 8, 12 and so on. A later one is padded up to the next rung, whose
// program is told how many steps are real. So a block runs in one piece, and fails as a whole.
#pragma once

#include <cotan/engine/detail/access.hpp>
#include <cotan/layers/stream/stream.hpp>
#include <cotan/train/detail/programs.hpp>

namespace cotan::detail_ {

class Blocks {
 public:
  using Inputs = std::span<const Predictor::Input>;

  /// For `Programs`. An input after the model's own is the count of real units.
  Vars build(const Layer& model, Vars inputs);

  /// The program that serves these inputs by padding, if it is kept. It allocates nothing.
  Programs::Entry* find_padded(Programs& programs, Inputs inputs);
  /// Compiles one that serves them, and the ladder below it if they are the largest of their kind so far. The
  /// turn is `busy`.
  Programs::Entry& prepare(Programs& programs, Inputs inputs, Line line, const Presence::Turn& turn);

  /// These are for the padded program that was found last.
  void set(Programs::Entry& entry, Inputs inputs);
  Type output_type(const Programs::Entry& entry, std::size_t output) const;
  void get(const Programs::Entry& entry, std::size_t output, void* elements);

 private:
  /// For blocks that differ only in their count of steps.
  struct Ladder {
    StreamLayout layout;
    Types unit;
    Index top;
  };

  /// Sets `ladder_` and `units_`, and returns whether there is one for these inputs.
  bool find_ladder(Inputs inputs);
  /// Sets `types_` to those of a rung's program.
  void choose_rung(Index units);

  std::deque<Ladder> ladders_;
  Ladder* ladder_ = nullptr;
  std::optional<StreamLayout> found_;  // by the latest `build` without a ladder
  Index units_ = 0;
  Types types_;
  std::vector<std::byte> padded_;  // room for any operand of any rung
};

}  // namespace cotan::detail_
