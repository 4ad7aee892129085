// A Loop as C. The axes that it reduces go innermost, so that their sums stay in registers. Those are in f64.
#include <bit>
#include <cotan/io/c/steps.hpp>
#include <cotan/ops/math/elementwise.hpp>

namespace cotan::c {
namespace {

using detail_::Loop;

/// Whether several axes reach one element, as where windows overlap, or none does.
bool scatters(const Loop::Store& store, const Array& array) {
  const detail_::Access& access = store.access;
  Index reached = 1;
  for (int axis = access.shape.size() - 1; axis >= 0; --axis) {
    if (access.strides[axis] == 0) continue;
    if (access.strides[axis] != reached) return true;
    reached *= access.shape[axis];
  }
  return reached != array.size;
}

/// Prints a loop whose reductions are all over the same axes.
class LoopPrinter {
 public:
  LoopPrinter(const Loop& loop, const Arrays& arrays, const Machine& machine, Body& code)
      : loop_(loop),
        first_store_(loop.loads.size()),
        reduction_(std::ranges::find_if(loop.stores, reduces) - loop.stores.begin() + first_store_),
        adds_(reduces(loop.stores[0]) && scatters(loop.stores[0], arrays.outputs[loop.stores[0].output])) {
    axes_ = merged(axes_of(loop, loop.shape()));
    kept_ = std::ranges::stable_partition(axes_, [&](const Axis& axis) { return !is_reduced(axis); }).begin() -
            axes_.begin();
    choose_lanes(machine);
    if (adds_) clear(arrays.outputs[loop.stores[0].output], code);
    Nest nest(code, cursors_of(loop, arrays), axes_);
    nest.for_each_block(std::span(axes_).first(kept_), nest.origin(), [&](const Block& block) { print(nest, block); });
  }

  static bool reduces(const Loop::Store& store) { return store.combine != Loop::Combine::assign; }

 private:
  bool has_totals() const {
    return reduction_ < first_store_ + loop_.stores.size() && (!adds_ || kept_ < axes_.size());
  }
  bool is_reduced(const Axis& axis) const { return reduction_ < axis.strides.size() && axis.strides[reduction_] == 0; }

  /// The axis with the fewest instructions for an element. One that is not contiguous takes one for each lane.
  void choose_lanes(const Machine& machine) {
    const Index work = work_of(loop_);
    const Index terms = points_of(std::span(axes_).subspan(kept_));
    Axis* best = nullptr;
    auto least = static_cast<double>(work + std::ssize(loop_.loads) + std::ssize(loop_.stores));  // for scalars
    for (Axis& axis : axes_) {
      const std::optional<DType> widest = widest_of(loop_, axis.strides);
      if (!widest || machine.vector_bytes == 0) continue;
      const Index width = machine.lanes(*widest);
      const Index vectors = (axis.size + width - 1) / width;
      Index steps = work * vectors;
      for (std::size_t i = 0; i < axis.strides.size(); ++i) {
        const bool is_dense = axis.strides[i] == 0 || axis.strides[i] == 1;
        steps += is_dense                                         ? vectors
                 : i < first_store_ && across(axis, i) != nullptr ? std::min(3 * vectors, axis.size)
                                                                  : axis.size;
      }
      const double folding = is_reduced(axis) ? 8 / static_cast<double>(terms) : 0;
      const double cost = static_cast<double>(steps) / static_cast<double>(axis.size) + folding;
      if (cost > least) continue;
      std::tie(least, best, widest_, width_) = std::tuple(cost, &axis, *widest, width);
    }
    if (best == nullptr) return;

    best->has_lanes = true;
    folds_ = is_reduced(*best);
    if (folds_) width_ = lanes_for(best->size, width_, widest_);
    choose_blocks(*best, work, terms);
  }

  /// An axis along which a load is contiguous, if it is not along the lanes and can be transposed.
  Axis* across(const Axis& lanes, std::size_t load) {
    const auto found = std::ranges::find_if(axes_, [&](const Axis& axis) { return axis.strides[load] == 1; });
    const bool can = lanes.strides[load] > 1 && !has_totals() && work_of(loop_) < 16;
    return can && found != axes_.end() ? &*found : nullptr;
  }

  void choose_blocks(Axis& lanes, Index work, Index terms) {
    for (std::size_t i = 0; i < first_store_; ++i) {
      if (Axis* rows = across(lanes, i)) {
        lanes.block = width_;
        rows->block = std::min<Index>(width_, rows->size);
        return;
      }
    }
    const Index vectors = (lanes.size + width_ - 1) / width_;
    const Index most = std::clamp<Index>(160 / (work + 2 * std::ssize(lanes.strides)), 1, 4);
    lanes.block = vectors <= most + most / 2 ? lanes.size : width_ * std::bit_floor(static_cast<std::size_t>(most));
    if (const std::size_t place = &lanes - axes_.data(); place > 0 && !has_totals() && work >= 16)
      axes_[place - 1].block = std::clamp<Index>(most / vectors, 1, axes_[place - 1].size);
    // Several chains hide the latency of a long reduction, and short ones overlap with the next.
    const Index depth = terms / (folds_ ? width_ : 1);
    if (depth >= 6 && (folds_ || vectors < 3)) chains_ = folds_ && depth >= 16 ? 4 : 2;
    if (kept_ < axes_.size() && !axes_.back().has_lanes && most > 1)
      axes_.back().block = axes_.back().size <= 3 ? axes_.back().size : chains_;
  }

  std::vector<Piece> pieces_of(const Block& block) const { return block.pieces(width_, widest_, folds_); }

  /// The values of a store that are gathered: f32 terms of a sum are widened, and may then fill two vectors.
  std::vector<Value> terms_of(const Loop::Store& store, const Value& value, Piece piece) const {
    Value all = value.spread(piece.lanes);
    if (store.combine == Loop::Combine::max) return {all};
    if (folds_ && piece.count < piece.lanes) {
      const ValueType type = all.type();
      all = select(Value(type.bits(), message("$first_", type.bits().suffix(), "(", piece.count, ")")), all, Value(0));
    }
    if (widest_ == DType::f64 || piece.lanes < width_ || piece.lanes == 1) return {cast(all, DType::f64)};
    return {cast(all.half(0), DType::f64), cast(all.half(1), DType::f64)};
  }

  static Value combined(const Loop::Store& store, const Value& a, const Value& b) {
    return store.combine == Loop::Combine::sum ? a + b : larger_of(b, a);
  }

  /// A reduction of some lanes, in the chains of the accumulators from `first`.
  struct Total {
    std::size_t store;
    Piece piece;
    std::size_t first;
    Index terms = 0;
  };

  void print(Nest& nest, const Block& outer) {
    totals_.clear();
    accumulators_ = {};
    for (std::size_t i = 0; i < loop_.stores.size() && !adds_; ++i) {
      for (const Piece piece : pieces_of(outer)) {
        if (reduces(loop_.stores[i])) add_totals(i, piece);
      }
    }
    nest.for_each_block(
        std::span(axes_).subspan(kept_), outer, [&](const Block& inner) { print_block(nest, inner); }, &accumulators_);
    for (const Total& total : totals_) {
      const Loop::Store& store = loop_.stores[total.store];
      const auto both = [&](const Value& a, const Value& b) { return combined(store, a, b); };
      Value result = accumulators_.sums[total.first];
      for (Index i = 1; i < chains_; ++i) result = both(result, accumulators_.sums[total.first + i]);
      if (folds_) result = fold_lanes(result, both);
      if (total.piece.count > 0)
        nest.store(first_store_ + total.store, outer, total.piece,
                   cast(result, nest.dtype_of(first_store_ + total.store)));
    }
  }

  void add_totals(std::size_t number, Piece piece) {
    const Loop::Store& store = loop_.stores[number];
    const double nothing = store.combine == Loop::Combine::sum ? 0 : -std::numeric_limits<double>::infinity();
    for (const Value& term : terms_of(store, Value(0, loop_.dtype_of(store.value)), piece)) {
      const int lanes = term.type().lanes;
      totals_.push_back({number, folds_ ? Piece{0, 1, 1} : Piece{piece.first, std::min(piece.count, lanes), lanes},
                         accumulators_.sums.size()});
      accumulators_.sums.insert(accumulators_.sums.end(), chains_, Value(nothing, term.type().dtype).spread(lanes));
      if (folds_) return;
      piece = {piece.first + lanes, piece.count - lanes, lanes};
    }
  }

  /// All that a block loads is loaded before anything of it is stored, so an output can be an input.
  void print_block(Nest& nest, const Block& block) {
    const std::vector<Piece> pieces = pieces_of(block);
    std::vector values(block.points.size(), std::vector<std::vector<Value>>(pieces.size()));
    std::vector<Value> results;
    for (std::size_t k = 0; k < pieces.size(); ++k) {
      for (std::size_t i = 0; i < first_store_; ++i) {
        auto point = values.begin();
        for (const Value& loaded : nest.load_each(i, block, pieces[k])) (*point++)[k].push_back(loaded);
      }
      for (std::vector<std::vector<Value>>& point : values) {
        point[k] = values_of(loop_, point[k]);
        for (const Loop::Store& store : loop_.stores) results.push_back(point[k][store.value]);
      }
    }
    nest.code.interleave(results);
    for (std::size_t point = 0; point < values.size(); ++point)
      print_stores(nest, block.at(point), pieces, values[point]);
  }

  void print_stores(Nest& nest, const Block& block, const std::vector<Piece>& pieces,
                    const std::vector<std::vector<Value>>& values) {
    for (std::size_t i = 0; i < loop_.stores.size(); ++i) {
      const Loop::Store& store = loop_.stores[i];
      auto total = std::ranges::find(totals_, i, &Total::store);
      for (std::size_t k = 0; k < pieces.size(); ++k) {
        if (total == totals_.end()) {
          nest.store(first_store_ + i, block, pieces[k], values[k][store.value], adds_);
          continue;
        }
        for (const Value& term : terms_of(store, values[k][store.value], pieces[k])) {
          Value& sum = accumulators_.sums[total->first + total->terms++ % chains_];
          sum = combined(store, sum, term);
          total += folds_ ? 0 : 1;
        }
      }
    }
  }

  const Loop& loop_;
  std::size_t first_store_, reduction_;  // among the cursors
  bool adds_;
  std::vector<Axis> axes_;
  std::size_t kept_ = 0;
  DType widest_ = DType::f32;
  int width_ = 1;
  /// Whether the lanes run along a reduced axis.
  bool folds_ = false;
  Index chains_ = 1;
  Accumulators accumulators_;
  std::vector<Total> totals_;
};

}  // namespace

std::vector<Axis> axes_of(const Loop& loop, const Shape& shape) {
  std::vector<Axis> axes;
  for (const Index size : shape) axes.push_back({size, {}});
  const auto add = [&](const detail_::Access& access) {
    const Dims strides = access.strides_over(shape).value();
    for (int axis = 0; axis < shape.size(); ++axis) axes[axis].strides.push_back(strides[axis]);
  };
  for (const Loop::Load& load : loop.loads) add(load.access);
  for (const Loop::Store& store : loop.stores) add(store.access);
  return axes;
}

std::vector<Cursor> cursors_of(const Loop& loop, const Arrays& arrays) {
  std::vector<Cursor> cursors;
  const auto add = [&](const Array& array, const detail_::Access& access) {
    cursors.push_back({array.name, array.dtype, Position(access.start)});
    // Compilers warn of sound things that are done with known integers, so only floats are written in.
    if (array.constant && array.size == 1 && is_floating(array.dtype) && !is_half(array.dtype))
      cursors.back().number = Value(array.constant->at(0), array.dtype);
  };
  for (const Loop::Load& load : loop.loads)
    add((load.is_output ? arrays.outputs : arrays.inputs)[load.buffer], load.access);
  for (const Loop::Store& store : loop.stores) add(arrays.outputs[store.output], store.access);
  return cursors;
}

Index work_of(const Loop::Instruction& instruction) {
  Index work = 0;
  functors::All::visit(instruction.functor, [&](auto functor) { work = functor.cost == 1 ? 1 : 2 * functor.cost; });
  return work;
}

Index work_of(const Loop& loop) {
  Index work = 0;
  for (const Loop::Instruction& instruction : loop.instructions) work += work_of(instruction);
  return work;
}

std::optional<DType> widest_of(const Loop& loop, std::span<const Index> strides) {
  std::vector<bool> varies;
  for (const Index stride : strides.first(loop.loads.size())) varies.push_back(stride != 0);
  for (const Loop::Instruction& instruction : loop.instructions) {
    varies.push_back(std::ranges::any_of(std::span(instruction.operands).first(instruction.arity),
                                         [&](int operand) -> bool { return varies[operand]; }));
  }
  for (const Loop::Store& store : loop.stores) varies[store.value] = true;
  DType widest = DType::f32;
  for (int value = 0; value < std::ssize(varies); ++value) {
    const DType dtype = varies[value] ? loop.dtype_of(value) : widest;
    if (dtype == DType::i64 || is_half(dtype)) return std::nullopt;
    if (dtype == DType::f64) widest = dtype;
  }
  return widest;
}

void clear(const Array& array, Code& code) {
  code.line("memset(", array.name, ", 0, ", array.size, " * sizeof *", array.name, ");");
}

// Reductions over other axes each take a pass of their own. The plain stores wait for the last, since they may
// overwrite an input.
void print_loop(const Loop& loop, const Arrays& arrays, const Machine& machine, Body& code) {
  const auto first = std::ranges::find_if(loop.stores, LoopPrinter::reduces);
  Loop apart = loop;
  Loop rest = loop;
  const auto differs = [&](const Loop::Store& store) {
    return LoopPrinter::reduces(store) && store.access != first->access;
  };
  std::erase_if(apart.stores, std::not_fn(differs));
  std::erase_if(rest.stores, differs);
  if (!apart.stores.empty()) print_loop(apart, arrays, machine, code);
  code.open_block();
  const LoopPrinter printer(rest, arrays, machine, code);
  code.close_block();
}

}  // namespace cotan::c
