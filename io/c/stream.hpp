// A streamed model in C. Its function `stream` takes any count of steps, and cuts them into *pieces* of a few fixed
// sizes, each with a program of its own. All programs share the stream's state.
#pragma once

#include <cotan/io/c.hpp>
#include <cotan/io/c/text.hpp>
#include <cotan/layers/stream/stream.hpp>

namespace cotan::c {

/// An argument of the function `stream`, seen as [rows, units, width]. A unit is the model's smallest block.
struct StreamArray : Argument {
  /// Without the steps, it is one row that is the same for any count of units.
  bool has_steps;
  bool is_lengths;
  Index rows, width;

  /// Whether a piece has a copy of its own, and the member of the memory that holds that.
  bool is_staged() const { return rows * width > 0 && (!is_input || has_steps || is_lengths); }
  std::string member() const { return "piece_" + name; }
  /// What a piece's function gets.
  std::string of_piece() const { return is_staged() ? "memory->" + member() : name; }
};

class StreamedModel {
 public:
  /// Each piece is so many times as long as the one before it.
  static constexpr Index growth = 4;

  /// A size of -1 is the smallest that the model takes.
  StreamedModel(Layer model, const Types& block, const COptions& options, Line line);

  /// Whether a piece takes one more input, which says how many of its units are real.
  bool is_counted(Index units) const { return layout_.takes_count && units > 1; }
  Program compile_block(Index units, bool counted) const;

  /// The most units that a piece may have, and those of the block that the model was given.
  Index most_units() const { return is_fixed_ ? 1 : 64; }
  Index given_units() const { return given_units_; }
  bool is_state(const Parameter& parameter) const;

  /// The members that the memory needs for pieces of so many units.
  std::vector<std::pair<std::string, Type>> staging(Index units) const;

  /// The start of the header's comment on `stream`, whose macros start with `prefix`.
  std::string contract(const std::string& prefix) const;
  /// The body of `stream`, from the names of the pieces' functions, the smallest first.
  std::string body(const std::vector<std::string>& pieces) const;

  std::vector<StreamArray> inputs, outputs;

 private:
  Graph new_graph() const { return Graph(Phase::inference, {.stream = state_}); }
  Vars trace(Index units, bool counted) const;
  void find_layout(const Types& block);
  bool works_at_other_sizes() const;
  void describe_arrays(std::optional<Index> axis);
  void print_checks(Code& code) const;
  void print_piece(const std::vector<std::string>& pieces, Code& code) const;

  Layer model_;
  Line line_;
  StreamState state_;
  Types block_;
  detail_::StreamLayout layout_;
  Index given_units_ = 1;
  Index stride_ = 1;  // the steps of a unit
  /// A model that takes only the given block has that as its unit, which is so many of the layout's.
  bool is_fixed_ = false;
  Index merged_ = 1;
};

}  // namespace cotan::c
