// A Contraction as C. A compiler may not reorder a sum of floats, so it vectorizes only across sums. The innermost
// loop therefore runs over *lanes*, each with a sum of its own, and its body has a few *rows* of them, which share a
// load and hide the latency of one another's additions. Such a block of sums is small enough to stay in registers.
#include <cotan/io/c/steps.hpp>
#include <cotan/io/detail/list.hpp>

namespace cotan::c {
namespace {

using Axis = Contraction::Axis;
using Positions = std::array<Position, 3>;

constexpr Index vector_lanes = 8;
constexpr Index most_lanes = 4 * vector_lanes;
constexpr Index most_sums = 12 * vector_lanes;  // which leaves 4 of AVX2's 16 registers
constexpr Index most_unrolled = 8192;           // numbers of a product's inputs, which fill a first-level cache

bool is_summed(const Axis& axis) { return axis.strides[2] == 0; }

/// Without axes of size 1, and with neighbours that are walked alike as one.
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

class ContractionPrinter {
 public:
  ContractionPrinter(const Contraction& op, std::vector<Array>& inputs, const Array& output)
      : inputs_(inputs), output_(output), adds_(op.overlaps) {
    for (const Axis& axis : merged(op.axes)) levels_.push_back({axis});
    std::ranges::stable_partition(levels_, std::not_fn(is_summed));
    choose_lanes();
    choose_rows();
    // The blocks of the weights go outermost, so that each stays in the cache for all its rows.
    std::ranges::stable_sort(levels_, {}, [](const Level& own) {
      return is_summed(own) ? 2 : own.role == lanes ? 0 : 1;
    });
    for (const std::size_t input : {0, 1}) {
      if (is_movable(input) && level_of(lanes).strides.at(input) != 0) lay_out(input);
    }
    if (adds_) code.line("memset(", output.name, ", 0, ", output.size, " * sizeof *", output.name, ");");
    print_outer(0, {});
  }

  Code code;

 private:
  enum Role : std::uint8_t { plain, rows, lanes };

  /// One `for`, over the blocks of an axis.
  struct Level : Axis {
    Role role = plain;
    Index block = 1;
    /// How far apart the blocks are in a constant that was laid out for them.
    std::array<std::optional<Index>, 3> pitch{};
  };

  /// The sizes of the block at hand, and where it starts in a, b and c.
  struct Block {
    Positions start{};
    Index rows = 1;
    Index lanes = 1;
    /// How many positions of their axis the rows are apart.
    Index row_gap = 1;
    /// Whether only AVX-512 has the registers for all its lanes at once. Others take half at a time.
    bool is_large = false;
  };

  const Level& level_of(Role role) const { return *std::ranges::find(levels_, role, &Level::role); }

  /// A constant can be laid out anew if no element is read in two places.
  bool is_movable(std::size_t input) const {
    Index places = 1;
    for (const Level& level : levels_) places *= level.strides.at(input) != 0 ? level.size : 1;
    return inputs_[input].constant && places <= inputs_[input].size;
  }

  bool is_contiguous(const Level& level) const {
    return (level.strides[0] <= 1 || is_movable(0)) && (level.strides[1] <= 1 || is_movable(1));
  }

  /// The innermost axis of c, or else that of the sum.
  void choose_lanes() {
    if (levels_.empty() || is_summed(levels_.front())) levels_.insert(levels_.begin(), Level{{1, {0, 0, 1}}});
    Level& kept = *std::prev(std::ranges::find_if(levels_, is_summed));
    Level& last = levels_.back();
    const bool is_good = is_contiguous(kept) && kept.size >= vector_lanes / 2;
    Level& chosen = !is_good && is_contiguous(last) && last.size >= vector_lanes ? last : kept;
    chosen.role = lanes;
    chosen.block = std::min(chosen.size, is_summed(chosen) ? most_lanes / 2 : most_lanes);
  }

  /// An axis of c along which the lanes' loads can be shared, or else one of the sum.
  void choose_rows() {
    const Level& wide = level_of(lanes);
    const auto shares = [&](const Level& level) {
      const auto is_shared = [&](std::size_t input) {
        return level.strides.at(input) == 0 && wide.strides.at(input) != 0;
      };
      return level.role == plain && !is_summed(level) && (is_shared(0) || is_shared(1));
    };
    const auto is_plain_sum = [](const Level& level) { return level.role == plain && is_summed(level); };
    auto found = std::find_if(levels_.rbegin(), levels_.rend(), shares);
    const bool is_shared = found != levels_.rend();
    if (!is_shared) found = std::find_if(levels_.rbegin(), levels_.rend(), is_plain_sum);
    if (found == levels_.rend()) return levels_.push_back({{1, {0, 0, 0}}, rows});
    found->role = rows;
    const Index most = is_shared ? 6 : std::min<Index>(most_sums / wide.block, 4);
    const Index blocks = (found->size + most - 1) / most;
    found->block = (found->size + blocks - 1) / blocks;
  }

  bool has_laid_out() const { return level_of(lanes).pitch[0] || level_of(lanes).pitch[1]; }

  /// Whether the lanes go on to the end of a vector, through zeros after the weights.
  bool pads_lanes() const {
    const Level& wide = level_of(lanes);
    const auto allows = [&](std::size_t input) { return wide.strides.at(input) == 0 || wide.pitch.at(input); };
    return !is_summed(wide) && wide.size > vector_lanes / 2 && allows(0) && allows(1);
  }

  std::string computed_lanes(const Block& block) const {
    return block.is_large ? "COTAN_LANES"
                          : message(pads_lanes() ? detail::round_up(block.lanes, vector_lanes) : block.lanes);
  }

  /// In the order of the loops, with the lanes innermost. Where there is a last, narrower block, each row holds all
  /// lanes.
  void lay_out(std::size_t input) {
    Level& wide = *std::ranges::find(levels_, lanes, &Level::role);
    const std::vector<Level> old = levels_;
    const bool in_panels = !is_summed(wide) && wide.size % wide.block == 0;
    wide.pitch.at(input) = wide.block;
    Index size = in_panels ? wide.block : wide.size;
    if (!is_summed(wide) && size > vector_lanes / 2) size = detail::round_up(size, vector_lanes);
    wide.strides.at(input) = 1;
    // NOLINTNEXTLINE(modernize-loop-convert): Clang 16 cannot compile the views of libstdc++ 12
    for (auto level = levels_.rbegin(); level != levels_.rend(); ++level) {
      if (level->role == lanes || level->strides.at(input) == 0) continue;
      level->strides.at(input) = std::exchange(size, size * level->size);
    }
    if (in_panels) wide.pitch.at(input) = std::exchange(size, size * (wide.size / wide.block));

    Array& array = inputs_[input];
    Tensor moved({array.dtype, {size}});
    move_elements(old, input, 0, array.constant->data(), moved.data());
    array.constant = std::make_shared<const Tensor>(std::move(moved));
  }

  void move_elements(const std::vector<Level>& old, std::size_t input, std::size_t depth, const std::byte* from,
                     std::byte* to) const {
    const Index width = size_of(output_.dtype);
    if (depth == old.size()) return void(std::copy_n(from, width, to));
    const Level& level = levels_[depth];
    const Index stride = old[depth].strides.at(input);
    for (Index i = 0; i < (stride != 0 ? level.size : 1); ++i) {
      const Index place = i / level.block * pitch_of(level, input) + i % level.block * level.strides.at(input);
      move_elements(old, input, depth + 1, from + i * stride * width, to + place * width);
    }
  }

  static Index pitch_of(const Level& level, std::size_t operand) {
    return level.pitch.at(operand).value_or(level.block * level.strides.at(operand));
  }

  /// A loop over a level's whole blocks, and then what is left.
  void for_each_block(std::size_t depth, const Block& outer, const std::function<void(const Block&)>& print) {
    const Level& level = levels_[depth];
    const Index whole = level.size / level.block;
    const std::string counter = message("i", depth);
    // The rows of a long sum each get a stretch of the weights, since memory serves several streams faster than one.
    const bool in_stretches = level.role == rows && is_summed(level) && level.size >= 128 && has_laid_out();
    std::array<Index, 3> pitches{};
    for (std::size_t i = 0; whole > 1 && i < pitches.size(); ++i)
      pitches.at(i) = in_stretches ? level.strides.at(i) : pitch_of(level, i);
    const auto block_at = [&](bool is_last) {
      Block block = outer;
      if (in_stretches && !is_last) block.row_gap = whole;
      for (std::size_t i = 0; i < block.start.size(); ++i) {
        const Position& start = outer.start.at(i);
        block.start.at(i) = is_last ? start.plus(whole * pitch_of(level, i)) : start.plus(counter, pitches.at(i));
      }
      if (level.role != plain)
        (level.role == rows ? block.rows : block.lanes) = is_last ? level.size % level.block : level.block;
      return block;
    };
    if (level.size == level.block) return print(block_at(false));
    whole > 1 ? code.open_loop(counter, whole) : code.open();
    print(block_at(false));
    code.close();
    if (level.size % level.block == 0) return;
    code.open();
    print(block_at(true));
    code.close();
  }

  void print_outer(std::size_t depth, Block block) {
    if (depth < levels_.size() && !is_summed(levels_[depth]))
      return for_each_block(depth, block, [&](const Block& inner) { print_outer(depth + 1, inner); });
    if (is_summed(level_of(rows))) block.rows = level_of(rows).block;
    if (is_summed(level_of(lanes))) block.lanes = level_of(lanes).block;
    block.is_large = block.lanes == most_lanes && block.rows * block.lanes >= most_sums;
    if (block.is_large) {
      if (is_summed(level_of(rows)) && inputs_[0].size + inputs_[1].size <= most_unrolled) code.line("COTAN_UNROLLED");
      code.open("for (int half = 0; half < ", most_lanes, "; half += COTAN_LANES)");
      for (std::size_t i = 0; i < block.start.size(); ++i)
        block.start.at(i) = block.start.at(i).plus("half", level_of(lanes).strides.at(i));
    }
    std::vector<std::string> sums;
    for (Index row = 0; row < block.rows; ++row)
      sums.push_back(message("sum", row, "[", computed_lanes(block), "] = {0}"));
    code.line(type_name(output_.dtype), " ", detail::join_list(sums), ";");
    print_sum(depth, block);
    print_stores(block);
    if (block.is_large) code.close();
  }

  std::string element(std::size_t operand, const Block& block, Index row) const {
    const Position position = block.start.at(operand).plus(row * block.row_gap * level_of(rows).strides.at(operand));
    return message((operand < 2 ? inputs_[operand] : output_).name, "[",
                   position.plus("j", level_of(lanes).strides.at(operand)), "]");
  }

  void print_sum(std::size_t depth, const Block& block) {
    if (depth < levels_.size())
      return for_each_block(depth, block, [&](const Block& inner) { print_sum(depth + 1, inner); });
    code.open_loop("j", computed_lanes(block));
    for (Index row = 0; row < block.rows; ++row) {
      code.line("sum", row, "[j] = ", output_.dtype == DType::f32 ? "$fmaf(" : "$fma(", element(0, block, row), ", ",
                element(1, block, row), ", sum", row, "[j]);");
    }
    code.close();
  }

  /// Each row's result, or their total if the rows lie along the sum.
  std::vector<std::string> totals(Index count) const {
    std::vector<std::string> all;
    for (Index row = 0; row < count; ++row) all.push_back(message("sum", row, "[j]"));
    for (std::size_t i = 0; is_summed(level_of(rows)) && i + 1 < all.size(); i += 2)
      all.push_back("(" + all[i] + " + " + all[i + 1] + ")");
    return is_summed(level_of(rows)) ? std::vector{all.back()} : all;
  }

  /// Lanes that lie along the sum are added up by halves. Adding 0 keeps GCC from copying by way of the stack.
  void print_stores(Block block) {
    for (; is_summed(level_of(lanes)) && block.lanes > 1; block.lanes -= block.lanes / 2) {
      code.open_loop("j", block.lanes / 2);
      for (Index row = 0; row < block.rows; ++row)
        code.line("sum", row, "[j] += sum", row, "[j + ", block.lanes - block.lanes / 2, "];");
      code.close();
    }
    Index row = 0;
    for (const std::string& total : totals(block.rows)) {
      const char* assign = total.starts_with('(') ? " = " : " = 0 + ";
      code.line("for (int j = 0; j < ", block.is_large ? computed_lanes(block) : message(block.lanes), "; ++j) ",
                element(2, block, row++), adds_ ? " += " : assign, total, ";");
    }
  }

  std::vector<Array>& inputs_;
  const Array& output_;
  bool adds_;
  std::vector<Level> levels_;
};

}  // namespace

std::string print_contraction(const Contraction& op, std::vector<Array>& inputs, const Array& output) {
  return ContractionPrinter(op, inputs, output).code.text();
}

}  // namespace cotan::c
