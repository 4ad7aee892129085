// A Contraction as C. A register tile of sums has some *rows*, which share a load, of some vectors each. If the lanes
// run along the result, each has a sum of its own, and the tile can go through an epilogue before it is stored. If they
// run along the sum, they are added up at the end.
#include <cotan/io/c/steps.hpp>
#include <cotan/ops/math/tile.hpp>

namespace cotan::c {
namespace {

using detail_::Loop;

struct Sums : Accumulators {
  int vectors;
  int chains;
};

class TilePrinter {
 public:
  /// With `adds`, the sums are added to what the result holds. It is not stored at all unless it `is_needed`.
  struct Ending {
    const Loop* epilogue = nullptr;
    bool adds = false;
    bool is_needed = true;
  };

  TilePrinter(std::vector<Axis> axes, const std::vector<Cursor>& cursors, Ending ending, const Machine& machine,
              Body& code)
      : axes_(std::move(axes)),
        ending_(ending),
        dtype_(cursors[0].dtype),
        width_(machine.lanes(dtype_)),
        registers_(machine.registers),
        nest_(code, cursors, axes_) {
    const auto kept = std::ranges::stable_partition(axes_, std::not_fn(is_summed)).begin();
    outer_ = {axes_.begin(), kept};
    inner_ = {kept, axes_.end()};
    choose_blocks(machine);
    nest_.for_each_block(outer_, nest_.origin(), [&](const Block& block) { print_tile(block); });
  }

 private:
  void choose_blocks(const Machine& machine) {
    Axis& lanes = *std::ranges::find_if(axes_, &Axis::has_lanes);
    folds_ = is_summed(lanes);
    if (folds_) width_ = lanes_for(lanes.size, width_, dtype_);
    const auto shares = [&](const Axis& axis) {
      const auto is_shared = [&](int i) { return axis.strides[i] == 0 && lanes.strides[i] != 0; };
      return !axis.has_lanes && (is_shared(0) || is_shared(1));
    };
    Index all_rows = 1;
    for (const Axis& axis : outer_) all_rows *= shares(axis) ? axis.size : 1;

    // A block of lanes is a power of two or whole panels, unless it is the only one.
    const Index all_vectors = (lanes.size + width_ - 1) / width_;
    const Index usual = machine.vector_bytes == 0 ? 4 : registers_ / 8;
    const Index most = all_rows == 1 ? 8 : usual;
    Index vectors = machine.vector_bytes == 64 ? even_block(all_vectors, most) : most;
    if (all_vectors <= most + most / 2) vectors = all_vectors;
    // Where both factors have lanes, as in a depthwise convolution, the registers are better spent on a row's taps.
    const bool is_lanewise = lanes.strides[0] != 0 && lanes.strides[1] != 0;
    if (folds_ || (is_lanewise && all_rows >= 4)) vectors = 1;
    lanes.block = std::min(vectors * width_, lanes.size);

    Index sums = vectors;
    const int most_rows =
        functors::tile_rows(static_cast<int>(vectors), is_lanewise && !folds_ ? registers_ / 2 : registers_);
    for (Axis& axis : std::ranges::subrange(outer_.rbegin(), outer_.rend())) {
      if (!shares(axis)) continue;
      axis.block = even_block(axis.size, std::max<Index>(most_rows * vectors / sums, 1));
      sums *= axis.block;
    }
    unroll(sums);

    // The factor that is read again for each block of the other should be the smaller, which stays in the cache.
    if (!folds_ && all_rows < lanes.size) std::ranges::stable_partition(outer_, &Axis::has_lanes);
  }

  int chains_for(Index sums) const {
    const Index depth = points_of(inner_) / (folds_ ? width_ : 1);
    if (width_ == 1 || depth < 8 || sums > 6) return 1;
    return sums > 3 || depth < 16 ? 2 : 4;
  }

  /// The innermost axes of the sum are written out in full while they are short.
  void unroll(Index sums) {
    const Index most = width_ == 1 ? 16 : 100;
    Index steps = 1;
    for (Axis& axis : std::ranges::subrange(inner_.rbegin(), inner_.rend())) {
      const Index unit = axis.has_lanes ? width_ : 1;
      const Index count = (axis.size + unit - 1) / unit;
      const bool is_short = sums * steps * count <= most;
      const Index least = std::max<Index>(chains_for(sums), sums <= 8 && width_ > 1 ? 2 : 1);
      axis.block = is_short ? axis.size : unit * std::max<Index>(least / steps, 1);
      if (!is_short) return;
      steps *= count;
    }
  }

  /// A narrow last vector takes a part of the broadcast that the `widest` have, which saves a load.
  Value factor_of(int cursor, const Block& block, Piece piece, int widest) const {
    Value x = nest_.load(cursor, block, piece, folds_);
    if (x.type().lanes < piece.lanes) x = x.spread(widest);
    while (x.type().lanes > piece.lanes) x = x.half(0);
    return x;
  }

  void print_tile(const Block& outer) {
    const std::vector<Piece> pieces = outer.pieces(width_, dtype_, folds_);
    const int rows = static_cast<int>(outer.points.size());
    const int vectors = static_cast<int>(pieces.size());
    functors::RegisterTile<Sums> tile{{{}, vectors, chains_for(Index{rows} * vectors)}};
    for (int i = 0; i < rows * vectors; ++i)
      tile.sums.insert(tile.sums.end(), tile.chains, Value(0, dtype_).spread(pieces[i % vectors].lanes));

    int step = 0;
    const auto add_step = [&](const Block& block, std::span<const Piece> own) {
      for (int row = 0; row < rows; ++row) {
        const Block at = Block{block.starts, 0, 0, outer.points}.at(row);
        const auto factor = [&](int i) { return [&, i](int v) { return factor_of(i, at, own[v], own[0].lanes); }; };
        tile.add_terms(row, step, factor(0), factor(1));
        for (int i = 0; i < vectors * tile.chains; ++i) nest_.code.name_of(tile.sums[row * vectors * tile.chains + i]);
      }
      ++step;
    };
    const auto add_steps = [&](const Block& inner) {
      for (std::size_t point = 0; point < inner.points.size(); ++point) {
        if (!folds_) add_step(inner.at(point), pieces);
        for (const Piece piece : folds_ ? inner.pieces(width_, dtype_, true) : std::vector<Piece>())
          add_step(inner.at(point), {&piece, 1});
      }
    };
    nest_.for_each_block(inner_, {outer.starts, 0, 1, nest_.origin().points}, add_steps, &tile);

    for (int i = 0; i < rows * vectors; ++i) {
      const Value total = tile.total(i / vectors, i % vectors);
      folds_ ? finish(outer.at(i), {0, 1, 1}, fold_lanes(total, std::plus()))
             : finish(outer.at(i / vectors), pieces[i % vectors], total);
    }
  }

  void finish(const Block& block, Piece piece, const Value& total) {
    if (ending_.is_needed) nest_.store(result_cursor, block, piece, total, ending_.adds);
    if (ending_.epilogue == nullptr) return;
    std::size_t cursor = result_cursor;
    std::vector<Value> loads;
    for (const Loop::Load& load : ending_.epilogue->loads) {
      ++cursor;
      loads.push_back(load.is_output ? total : nest_.load(cursor, block, piece));
    }
    const std::vector<Value> values = values_of(*ending_.epilogue, loads);
    for (const Loop::Store& store : ending_.epilogue->stores) nest_.store(++cursor, block, piece, values[store.value]);
  }

  std::vector<Axis> axes_;
  std::span<Axis> outer_, inner_;  // along the result, and along the sum
  Ending ending_;
  DType dtype_;
  int width_, registers_;
  bool folds_ = false;
  Nest nest_;
};

/// Copies a factor to where the `packed` axes say, with the last lane repeated to the end of its panel.
void pack_factor(std::span<const Axis> axes, std::span<const Axis> packed, std::size_t factor, const Cursor& cursor,
                 const std::byte* from, std::byte* to) {
  const Index bytes = size_of(cursor.dtype);
  if (axes.empty()) return void(std::copy_n(from, bytes, to));
  const Axis& axis = axes.front();
  const Index panel = axis.has_lanes ? cursor.panel : 0;
  const Index count = axis.strides[factor] == 0 ? 1 : detail_::round_up(axis.size, std::max<Index>(panel, 1));
  for (Index i = 0; i < count; ++i) {
    const Index place = panel > 0 ? i / panel * cursor.pitch + i % panel : i * packed.front().strides[factor];
    pack_factor(axes.subspan(1), packed.subspan(1), factor, cursor,
                from + std::min(i, axis.size - 1) * axis.strides[factor] * bytes, to + place * bytes);
  }
}

class ContractionPrinter {
 public:
  ContractionPrinter(const Contraction& op, const Loop* epilogue, Arrays& arrays)
      : axes_(op.axes), overlaps_(op.overlaps), epilogue_(epilogue) {
    for (const std::size_t i : {0, 1})
      cursors_.push_back({arrays.inputs[i].name, arrays.inputs[i].dtype, Position(op.starts.at(i))});
    cursors_.push_back({arrays.outputs[0].name, arrays.outputs[0].dtype});
    can_join_ = epilogue != nullptr && !op.overlaps && join(arrays);
    axes_ = merged(axes_);
    if (axes_.empty()) axes_.push_back({1, std::vector<Index>(cursors_.size(), 1)});
    const auto is_packed = [&](std::size_t i) {
      return arrays.inputs[i].constant && can_pack(axes_, i, arrays.inputs[i].size);
    };
    lanes_ = best_lanes(axes_, cursors_[0].dtype, [&](const Axis& /*lanes*/, std::size_t i) {
      return is_packed(i) ? std::optional<Index>(0) : std::nullopt;
    });
    axes_[lanes_].has_lanes = true;
    for (const std::size_t i : {0, 1}) {
      if (is_packed(i) && axes_[lanes_].strides[i] != 0) pack(i, op.starts.at(i), arrays.inputs[i]);
    }
    arrays_ = arrays;
  }

  void operator()(const Machine& machine, Body& code) const {
    const bool is_cut = is_deep();
    const bool adds = overlaps_ || is_cut;
    const bool joins = !adds && is_worth_joining();
    const auto replaces = [](const Loop::Store& store) { return store.output == 0; };
    const bool is_needed =
        !joins || (arrays_.outputs[0].is_needed && std::ranges::none_of(epilogue_->stores, replaces));
    if (adds) clear(arrays_.outputs[0], code);
    code.open_block();
    print(axes_, cursors_, {joins ? epilogue_ : nullptr, adds, is_needed}, is_cut, machine, code);
    code.close_block();
    if (epilogue_ != nullptr && !joins) print_loop(*epilogue_, arrays_, machine, code);
  }

 private:
  /// Splits the result's axes until the epilogue has strides along them.
  bool join(const Arrays& arrays) {
    const auto assigns = [](const Loop::Store& store) { return store.combine == Loop::Combine::assign; };
    const std::ranges::subrange sum(std::ranges::find_if(axes_, is_summed), axes_.end());
    const std::vector<Axis> kept = merged({axes_.begin(), sum.begin()});
    if (!std::ranges::all_of(epilogue_->stores, assigns) || kept.size() > max_rank) return false;
    Shape own;
    for (const Axis& axis : kept) own.push_back(axis.size);
    const std::optional<Shape> shape = detail_::common_axes(own, epilogue_->shape());
    if (!shape) return false;

    std::vector<Axis> finer = axes_of(*epilogue_, *shape);
    auto whole = kept.begin();
    Index left = 1;  // of the axis before `whole`
    for (Axis& axis : finer) {
      if (left == 1) left = (whole++)->size;
      left /= axis.size;
      for (int i = result_cursor; i >= 0; --i) axis.strides.insert(axis.strides.begin(), whole[-1].strides[i] * left);
    }
    std::ranges::copy(cursors_of(*epilogue_, arrays), std::back_inserter(cursors_));
    for (const Axis& axis : sum) finer.emplace_back(axis).strides.resize(cursors_.size());
    axes_ = std::move(finer);
    return true;
  }

  /// A long epilogue, written out for every vector of a large tile, would take long to compile and gain little.
  bool is_worth_joining() const {
    const Axis& lanes = axes_[lanes_];
    if (!can_join_) return false;
    const Index size = arrays_.outputs[0].size;
    if (is_summed(lanes)) return size == 1 || work_of(*epilogue_) <= 2;
    const std::optional<DType> widest = widest_of(*epilogue_, std::span(lanes.strides).subspan(result_cursor + 1));
    return widest == cursors_[0].dtype && std::min<Index>(size / 16, 24) * work_of(*epilogue_) <= 200;
  }

  /// In panels of a cache line of lanes, which suit every width. Within a panel the sum is innermost.
  void pack(std::size_t factor, Index start, Array& array) {
    const std::vector<Axis> old = axes_;
    Cursor& cursor = cursors_[factor];
    Axis& lanes = axes_[lanes_];
    if (!is_summed(lanes) && lanes.size > 1)
      cursor.panel = lanes_for(lanes.size, machines[0].lanes(cursor.dtype), cursor.dtype);
    Index size = cursor.panel > 0 ? cursor.panel : lanes.size;
    lanes.strides[factor] = 1;
    for (const bool summed : {true, false}) {
      for (Axis& axis : std::ranges::subrange(axes_.rbegin(), axes_.rend())) {
        if (!axis.has_lanes && axis.strides[factor] != 0 && is_summed(axis) == summed)
          axis.strides[factor] = std::exchange(size, size * axis.size);
      }
      if (summed && cursor.panel > 0) cursor.pitch = std::exchange(size, size * ((lanes.size - 1) / cursor.panel + 1));
    }
    Tensor packed({array.dtype, {size}});
    pack_factor(old, axes_, factor, cursor, array.constant->data() + start * size_of(array.dtype), packed.data());
    array.constant = std::make_shared<const Tensor>(std::move(packed));
    cursor.start = {};
  }

  static Index depth_of(const std::vector<Axis>& axes) {
    Index depth = 1;
    for (const Axis& axis : axes) depth *= is_summed(axis) && !axis.has_lanes ? axis.size : 1;
    return depth;
  }

  /// A long sum goes in stretches, so that its factors stay in the cache from tile to tile, and its error small.
  bool is_deep() const {
    const bool has_weights = arrays_.inputs[0].constant || arrays_.inputs[1].constant;
    return depth_of(axes_) > (has_weights ? 4096 : 512);
  }

  static void print(std::vector<Axis> axes, const std::vector<Cursor>& cursors, TilePrinter::Ending ending, bool is_cut,
                    const Machine& machine, Body& code) {
    constexpr Index stretch = 128;
    const Index depth = depth_of(axes);
    if (!is_cut || depth <= 2 * stretch) return void(TilePrinter(axes, cursors, ending, machine, code));
    Axis& outermost = *std::ranges::find_if(
        axes, [](const Axis& axis) { return is_summed(axis) && !axis.has_lanes && axis.size > 1; });
    const Index size = outermost.size;
    outermost.size = even_block(size, std::max<Index>(stretch * size / depth, 1));
    const std::string counter = message("k", depth);
    std::vector<Cursor> inside = cursors;
    std::vector<Cursor> after = cursors;
    for (std::size_t i = 0; i < cursors.size(); ++i) {
      inside[i].start = cursors[i].start.plus(counter, outermost.size * outermost.strides[i]);
      after[i].start = cursors[i].start.plus(size / outermost.size * outermost.size * outermost.strides[i]);
    }
    code.open_loop(counter, size / outermost.size);
    print(axes, inside, ending, true, machine, code);
    code.close_block();
    outermost.size = size % outermost.size;
    if (outermost.size > 0) print(axes, after, ending, true, machine, code);
  }

  std::vector<Axis> axes_;
  std::vector<Cursor> cursors_;
  std::size_t lanes_ = 0;
  bool overlaps_;
  const Loop* epilogue_;
  bool can_join_ = false;
  Arrays arrays_;
};

}  // namespace

StepPrinter contraction_printer(const Contraction& op, const Loop* epilogue, Arrays& arrays) {
  return ContractionPrinter(op, epilogue, arrays);
}

}  // namespace cotan::c
