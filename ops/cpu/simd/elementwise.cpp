#include <cotan/ops/cpu/elementwise.hpp>
#include <cotan/ops/cpu/simd/vector.hpp>
#include <cotan/ops/math/elementwise.hpp>

namespace cotan::cpu {
namespace {

/// One row of an operand. One that is broadcast along the row reads from a vector of copies, and never moves on.
template <class T>
class Row {
 public:
  Row(const void* elements, const Walk& walk, Index row)
      : first_(static_cast<const T*>(elements) + walk.start + row * walk.row_step), step_(walk.column_step) {
    if (step_ == 0) Whole<T>::store(copies_, Vector<T>(*first_));
  }

  const T* at(Index column) const { return (step_ == 0 ? copies_ : first_) + column * step_; }

 private:
  const T* first_;
  Index step_;
  T copies_[width<T>];
};

template <class T, class Functor>
[[gnu::flatten]] void apply_functor(const Tile& tile, const void* const* inputs, void* output) {
  constexpr int last = Functor::arity - 1;
  const Index columns = tile.columns;
  for (Index row = 0; row < tile.rows; ++row) {
    T* out = static_cast<T*>(output) + tile.start + row * columns;
    const Row<T> a(inputs[0], tile.walks[0], row);
    const Row<T> b(inputs[last], tile.walks[last], row);
    sweep<T>(0, columns, [&](Index i, auto lanes) {
      if constexpr (Functor::by_lane) {
        for (Index k = i; k < i + lanes.count; ++k) out[k] = Functor()(*a.at(k), *b.at(k));
      } else if constexpr (Functor::arity == 1) {
        lanes.store(out + i, Functor()(lanes.load(a.at(i))));
      } else {
        lanes.store(out + i, Functor()(lanes.load(a.at(i)), lanes.load(b.at(i))));
      }
    });
  }
}

template <class T, class... Functors>
TileFunction pick(std::size_t position, functors::List<Functors...> /*list*/) {
  constexpr TileFunction all[] = {apply_functor<T, Functors>...};
  return all[position];
}

}  // namespace

template <Isa, class T>
TileFunction map_tile(std::size_t functor) {
  return pick<T>(functor, functors::All());
}

template TileFunction map_tile<this_isa, float>(std::size_t);
template TileFunction map_tile<this_isa, double>(std::size_t);

}  // namespace cotan::cpu
