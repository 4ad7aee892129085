#include <bit>
#include <cotan/io/c/nest.hpp>
#include <cotan/io/detail/list.hpp>

namespace cotan::c {
namespace {

/// The block with `count` positions of one more axis, from `first`.
Block widened(Block block, const Axis& axis, Index first, Index count) {
  if (axis.has_lanes) return {block.starts, first, count, block.points};
  const std::vector<std::vector<Index>> points = std::exchange(block.points, {});
  for (const std::vector<Index>& point : points) {
    for (Index i = first; i < first + count; ++i)
      std::ranges::transform(point, axis.strides, std::back_inserter(block.points.emplace_back()),
                             [&](Index offset, Index stride) { return offset + i * stride; });
  }
  return block;
}

std::string address_in(const std::string& array, const Position& position) {
  return position.is_zero() ? array : message(array, " + (", position, ")");
}

/// The lanes are `stride` apart from `first`.
Value loaded(const Cursor& cursor, const Position& first, Index stride, Piece piece, bool zeros) {
  const auto element = [&](int lane) {
    if (lane >= piece.count && zeros) return std::string("0");
    return message(cursor.array, "[", first.plus(std::min(lane, piece.count - 1) * stride), "]");
  };
  if (stride == 0 || piece.lanes == 1) return {{cursor.dtype}, element(0)};

  const ValueType type{cursor.dtype, piece.lanes};
  const std::string address = address_in(cursor.array, first);
  std::string form;
  if (stride == 1 && piece.count == piece.lanes) {
    form = message("$load_", type.suffix(), "(", address, ")");
  } else if (stride == 1 && piece.lanes > 4 && is_floating(cursor.dtype)) {
    form = message("$part_", type.suffix(), "(", address, ", ", piece.count, ", ", element(piece.count), ")");
  } else {
    std::vector<std::string> list;
    while (std::ssize(list) < piece.lanes) list.push_back(element(static_cast<int>(list.size())));
    form = "{" + detail_::join_list(list) + "}";
  }
  return cursor.dtype == DType::boolean ? mask_for({type, form}, {DType::f32, piece.lanes}) : Value(type, form);
}

/// Each round swaps blocks of lanes between pairs of rows, from halves down. Within 16 bytes it interleaves two rows
/// instead, which is one instruction on any processor.
std::vector<Value> transposed(std::vector<Value> rows) {
  const ValueType type = rows[0].type();
  const int group = std::min(type.lanes, 16 / static_cast<int>(size_of(type.dtype)));
  for (int gap = type.lanes / 2; gap > 0; gap /= 2) {
    const std::vector<Value> old = rows;
    for (int row = 0; row < type.lanes; ++row) {
      const bool zips = gap < group;
      const int first = zips ? row - row % group + row % group / 2 : row & ~gap;
      std::vector<std::string> sources;
      for (int lane = 0; lane < type.lanes; ++lane) {
        const int zipped = lane - lane % group + row % 2 * group / 2 + lane % group / 2 + lane % 2 * type.lanes;
        const int swapped = (lane & ~gap) + (row & gap) + ((lane & gap) != 0 ? type.lanes : 0);
        sources.push_back(message(zips ? zipped : swapped));
      }
      rows[row] = {type,
                   message("COTAN_SHUFFLE(", type.bits().name(), ", @0, @1, ", detail_::join_list(sources), ")"),
                   {old[first], old[first + (zips ? group / 2 : gap)]}};
    }
  }
  return rows;
}

}  // namespace

std::vector<Axis> merged(const std::vector<Axis>& axes) {
  std::vector<Axis> result;
  for (const Axis& axis : axes) {
    if (axis.size == 1) continue;
    const auto follows = [&](Index outer, Index inner) { return outer == inner * axis.size; };
    if (!result.empty() && std::ranges::equal(result.back().strides, axis.strides, follows)) {
      result.back() = {result.back().size * axis.size, axis.strides};
    } else {
      result.push_back(axis);
    }
  }
  return result;
}

Index points_of(std::span<const Axis> axes) {
  Index count = 1;
  for (const Axis& axis : axes) count *= axis.size;
  return count;
}

Index even_block(Index size, Index most) {
  const Index blocks = (size + most - 1) / most;
  return (size + blocks - 1) / blocks;
}

int lanes_for(Index count, int width, DType widest) {
  const auto filled = static_cast<unsigned>(std::min<Index>(count, width));
  return filled == 1 ? 1 : std::max(static_cast<int>(std::bit_ceil(filled)), 16 / static_cast<int>(size_of(widest)));
}

void Accumulators::assign(Body& code) {
  for (std::size_t i = 0; i < sums.size(); ++i) {
    if (i == variables.size()) {
      variables.push_back(code.declare(sums[i]));
    } else if (const std::string name = code.name_of(sums[i]); name != code.name_of(variables[i])) {
      code.line(code.name_of(variables[i]), " = ", name, ";");
    }
  }
  sums = variables;
}

Block Block::at(std::size_t point) const {
  Block one{starts, first_lane, lanes, {std::vector<Index>(starts.size())}};
  for (std::size_t i = 0; i < starts.size(); ++i) one.starts[i] = starts[i].plus(points[point][i]);
  return one;
}

std::vector<Piece> Block::pieces(int width, DType widest, bool alike) const {
  std::vector<Piece> all;
  for (Index done = 0; done < lanes; done += width) {
    const int count = static_cast<int>(std::min<Index>(width, lanes - done));
    all.push_back({first_lane + done, count, alike ? width : lanes_for(count, width, widest)});
  }
  return all;
}

Nest::Nest(Body& code, std::vector<Cursor> cursors, std::span<const Axis> axes)
    : code(code), cursors_(std::move(cursors)), lane_strides_(cursors_.size()) {
  if (const auto lanes = std::ranges::find_if(axes, &Axis::has_lanes); lanes != axes.end())
    lane_strides_ = lanes->strides;
}

Block Nest::origin() const {
  Block block{.starts = {}, .points = {std::vector<Index>(cursors_.size())}};
  for (const Cursor& cursor : cursors_) block.starts.push_back(cursor.start);
  return block;
}

void Nest::for_each_block(std::span<const Axis> axes, const Block& outer,
                          const std::function<void(const Block&)>& print, Accumulators* accumulators) {
  if (axes.empty()) return print(outer);
  const Axis& axis = axes.front();
  const Index whole = axis.size / axis.block;
  const std::string counter = message("i", depth_++);
  Block block = widened(outer, axis, 0, axis.block);
  for (std::size_t i = 0; whole > 1 && i < cursors_.size(); ++i) {
    Position& start = block.starts[i];
    const Index panel = axis.has_lanes ? cursors_[i].panel : 0;
    if (panel == 0) {
      start = start.plus(counter, axis.block * axis.strides[i]);
    } else if (axis.block % panel == 0) {
      start = start.plus(counter, axis.block / panel * cursors_[i].pitch);
    } else {
      start = start.plus(message(counter, " / ", panel / axis.block), cursors_[i].pitch)
                  .plus(message(counter, " % ", panel / axis.block), axis.block);
    }
  }
  const bool carries = whole > 1 && accumulators != nullptr;
  if (carries) accumulators->assign(code);
  if (whole > 1) code.open_loop(counter, whole);
  if (whole > 0) for_each_block(axes.subspan(1), block, print, accumulators);
  if (carries) accumulators->assign(code);
  if (whole > 1) code.close_block();
  if (const Index left = axis.size % axis.block; left > 0)
    for_each_block(axes.subspan(1), widened(outer, axis, axis.size - left, left), print, accumulators);
  --depth_;
}

Position Nest::position(std::size_t cursor, const Block& block, Index lane) const {
  const Cursor& own = cursors_[cursor];
  return block.starts[cursor].plus(own.panel > 0 ? lane / own.panel * own.pitch + lane % own.panel
                                                 : lane * lane_strides_[cursor]);
}

Value Nest::load(std::size_t cursor, const Block& block, Piece piece, bool zeros) const {
  const Cursor& own = cursors_[cursor];
  if (own.panel > 0 && !zeros) piece.count = piece.lanes;
  return own.number ? *own.number
                    : loaded(own, position(cursor, block, piece.first), lane_strides_[cursor], piece, zeros);
}

std::vector<Value> Nest::load_each(std::size_t cursor, const Block& block, Piece piece) const {
  const Cursor& own = cursors_[cursor];
  const int points = static_cast<int>(block.points.size());
  const bool is_across = lane_strides_[cursor] > 1 && is_floating(own.dtype) && piece.lanes > 1 && points > 1 &&
                         block.points[1][cursor] == block.points[0][cursor] + 1;
  std::vector<Value> all;
  for (int point = 0; point < points; point = static_cast<int>(all.size())) {
    if (!is_across) {
      all.push_back(load(cursor, block.at(point), piece));
      continue;
    }
    const Piece across{0, std::min(piece.lanes, points - point), piece.lanes};
    std::vector<Value> square;
    square.reserve(piece.lanes);
    for (int lane = 0; lane < piece.lanes; ++lane)
      square.push_back(loaded(own, position(cursor, block.at(point), piece.first + std::min(lane, piece.count - 1)), 1,
                              across, false));
    std::ranges::copy_n(transposed(square).begin(), across.count, std::back_inserter(all));
  }
  return all;
}

void Nest::store(std::size_t cursor, const Block& block, Piece piece, const Value& value, bool adds) {
  const Cursor& own = cursors_[cursor];
  const ValueType type{own.dtype, piece.lanes};
  Value all = value;
  if (value.type().is_bits) all = {type, "__builtin_convertvector(@0 & 1, " + type.name() + ")", {value}};
  if (lane_strides_[cursor] != 1 || piece.count == 1) {
    const std::string name = code.name_of(all);
    for (int lane = 0; lane < piece.count; ++lane) {
      code.line(own.array, "[", position(cursor, block, piece.first + lane), adds ? "] += " : "] = ", name,
                all.type().lanes > 1 ? message("[", lane, "];") : ";");
    }
    return;
  }
  // A part goes in halves. A later load of its neighbours would wait for a masked store.
  for (all = all.spread(piece.lanes); piece.count > 0;) {
    const int lanes = all.type().lanes;
    if (lanes / 2 >= piece.count) {
      all = all.half(0);
      continue;
    }
    const Value part = lanes == piece.count ? all : all.half(0);
    const int count = part.type().lanes;
    if (count == 1) return store(cursor, block, {piece.first, 1, 1}, part, adds);
    code.line(adds ? "$add_" : "$store_", part.type().suffix(), "(",
              address_in(own.array, position(cursor, block, piece.first)), ", ", code.name_of(part), ");");
    piece = {piece.first + count, piece.count - count, count};
    all = all.half(1);
  }
}

Value fold_lanes(Value vector, const std::function<Value(const Value&, const Value&)>& both) {
  while (vector.type().lanes > 1) vector = both(vector.half(0), vector.half(1));
  return vector;
}

}  // namespace cotan::c
