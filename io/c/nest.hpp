// A nest of loops over strided arrays, for one width of vectors. Each axis is walked in blocks, and a block is written
// out in full: the speed then owes nothing to a compiler's vectorizer or unroller. The *lanes* of the vectors run along
// one axis.
#pragma once

#include <cotan/io/c/instructions.hpp>
#include <functional>

namespace cotan::c {

/// What a step is printed for. With 0 bytes it is plain C99.
struct Machine {
  int vector_bytes;
  int registers;

  int lanes(DType dtype) const { return std::max(vector_bytes / static_cast<int>(size_of(dtype)), 1); }
};

inline constexpr std::array machines{Machine{64, 32}, Machine{32, 16}, Machine{16, 16}, Machine{0, 16}};

/// An array as a nest reads or writes it.
struct Cursor {
  std::string array;
  DType dtype;
  Position start{};
  /// Its value, if that is one known number.
  std::optional<Value> number{};
  /// Where weights are packed, so many lanes are neighbours, and the next so many are `pitch` further. The last lane is
  /// repeated to the end of its panel.
  Index panel = 0;
  Index pitch = 0;
};

struct Axis {
  Index size;
  /// In each of the nest's arrays.
  std::vector<Index> strides;
  bool has_lanes = false;
  Index block = 1;
};

/// Without axes of size 1, and with neighbours that are walked alike as one.
std::vector<Axis> merged(const std::vector<Axis>& axes);
/// The product of their sizes.
Index points_of(std::span<const Axis> axes);
/// The size of the fewest blocks, about equal and at most so large, that cover `size`.
Index even_block(Index size, Index most);

/// The lanes of the narrowest vector for so many, from 16 bytes up to `width`. One alone is a scalar.
int lanes_for(Index count, int width, DType widest);

/// Sums and maxima that last through loops. They become variables only if there is a loop.
struct Accumulators {
  /// Writes what has been added since the last call.
  void assign(Body& code);

  std::vector<Value> sums{};
  std::vector<Value> variables{};
};

/// A vector of a block, of whose `lanes` the first `count` are real. The others repeat the last of those, so that they
/// cannot trap unless it does.
struct Piece {
  Index first;
  int count;
  int lanes;
};

struct Block {
  /// In each array.
  std::vector<Position> starts;
  /// Its lanes, counted from those starts.
  Index first_lane = 0;
  Index lanes = 1;
  /// How far its other positions are from the starts.
  std::vector<std::vector<Index>> points{};

  /// The block of one of those.
  Block at(std::size_t point) const;
  /// The last is as narrow as it can be, unless they must be `alike`.
  std::vector<Piece> pieces(int width, DType widest, bool alike) const;
};

class Nest {
 public:
  Nest(Body& code, std::vector<Cursor> cursors, std::span<const Axis> axes);

  Block origin() const;
  DType dtype_of(std::size_t cursor) const { return cursors_[cursor].dtype; }
  /// A loop over each axis's whole blocks, and then what is left.
  void for_each_block(std::span<const Axis> axes, const Block& outer, const std::function<void(const Block&)>& print,
                      Accumulators* accumulators = nullptr);

  /// It is a scalar if the lanes do not move in this array. With `zeros`, that is what the lanes past `count` hold.
  Value load(std::size_t cursor, const Block& block, Piece piece, bool zeros = false) const;
  /// For each of the block's points. If those are neighbours and the lanes are not, it transposes squares of vectors.
  std::vector<Value> load_each(std::size_t cursor, const Block& block, Piece piece) const;
  void store(std::size_t cursor, const Block& block, Piece piece, const Value& value, bool adds = false);

  Body& code;

 private:
  Position position(std::size_t cursor, const Block& block, Index lane) const;

  std::vector<Cursor> cursors_;
  std::vector<Index> lane_strides_;
  int depth_ = 0;
};

/// Combines all lanes with `both`, by halves.
Value fold_lanes(Value vector, const std::function<Value(const Value&, const Value&)>& both);

}  // namespace cotan::c
