#include <cotan/run/cpu/elementwise.hpp>
#include <cotan/run/cpu/simd/math.hpp>

namespace cotan::cpu {
namespace {

/// A row of an operand, which is one number if it is `Broadcast` along the row.
template <class T, bool Broadcast>
struct Row {
  explicit Row(const T* given) : first(given), copies(Broadcast ? *given : 0) {}

  Vector<T> load(Index i, auto lanes) const { return Broadcast ? copies : lanes.load(first + i); }

  const T* first;
  Vector<T> copies;
};

template <class T, class Functor, bool BroadcastA, bool BroadcastB>
void map_rows(Index rows, Index columns, const Block out, const Block a, const Block b) {
  for (Index row = 0; row < rows; ++row) {
    T* y = row_of<T>(out, row);
    const Row<T, BroadcastA> first(row_of<T>(a, row));
    const Row<T, BroadcastB> second(row_of<T>(b, row));
    const auto result = [&](Index i, auto lanes) {
      if constexpr (Functor::arity == 1) {
        return compute(Functor(), first.load(i, lanes));
      } else {
        return compute(Functor(), first.load(i, lanes), second.load(i, lanes));
      }
    };
    Index i = 0;
    if constexpr (Functor::cost == 1) {  // these are so cheap that counting would cost as much
      for (; i + 4 * width<T> <= columns; i += 4 * width<T>) {
#pragma GCC unroll 4
        for (Index k = 0; k < 4; ++k) Whole<T>::store(y + i + k * width<T>, result(i + k * width<T>, Whole<T>()));
      }
    }
    sweep<T>(i, columns, [&](Index at, auto lanes) { lanes.store(y + at, result(at, lanes)); });
  }
}

/// For rows that all have the same b, as a convolution with few channels has one bias. Several of them fill a vector.
template <class T, class Functor>
void map_short_rows(Index rows, Index columns, T* y, const T* a, const T* b) {
  T repeated[width<T>];
  for (Index i = 0; i < width<T>; ++i) repeated[i] = b[i & (columns - 1)];
  const Vector<T> second = Whole<T>::load(columns == width<T> ? b : repeated);
  sweep<T>(0, rows * columns,
           [&](Index at, auto lanes) { lanes.store(y + at, compute(Functor(), lanes.load(a + at), second)); });
}

template <class T, class Functor>
[[gnu::flatten]] void map_block(Index rows, Index columns, const Block& out, const Block& a, const Block& b,
                                const Block& /*c*/) {
  if constexpr (Functor::arity == 2 && Functor::cost == 1) {
    const Index row_bytes = columns * Index{sizeof(T)};
    if (rows > 1 && b.row_step == 0 && a.row_step == row_bytes && out.row_step == row_bytes &&
        a.column_step + b.column_step == 2 && columns <= width<T> && (columns & (columns - 1)) == 0)
      return map_short_rows<T, Functor>(rows, columns, row_of<T>(out, 0), row_of<T>(a, 0), row_of<T>(b, 0));
  }
  if constexpr (Functor::arity == 2) {
    if (a.column_step == 0) return map_rows<T, Functor, true, false>(rows, columns, out, a, b);
    if (b.column_step == 0) return map_rows<T, Functor, false, true>(rows, columns, out, a, b);
  }
  map_rows<T, Functor, false, false>(rows, columns, out, a, b);
}

template <class T, class Functor>
[[gnu::flatten]] void map_each(Index rows, Index columns, const Block& out, const Block& a, const Block& b,
                               const Block& /*c*/) {
  for (Index row = 0; row < rows; ++row) {
    for (Index i = 0; i < columns; ++i)
      row_of<T>(out, row)[i] = Functor()(row_of<T>(a, row)[i * a.column_step], row_of<T>(b, row)[i * b.column_step]);
  }
}

template <class T, class Functor>
[[gnu::flatten]] void map_row(Index /*rows*/, Index columns, const Block& out, const Block& a, const Block& b,
                              const Block& /*c*/) {
  map_rows<T, Functor, false, false>(1, columns, out, a, b);
}

using Wide = Vector<double>;

/// Gathers a row into one number, in independent chains that hide the latency. A maximum is exact in T.
template <class Functor, class T>
double reduce_row(const T* x, Index columns) {
  constexpr bool is_sum = std::is_same_v<Functor, functors::Add>;
  using Total = std::conditional_t<is_sum, double, T>;
  constexpr Index step = width<Total>;
  const Functor both;
  if (columns <= 8) {  // folding the lanes would take longer
    Total total = x[0];
    for (Index i = 1; i < columns; ++i) total = both(total, Total{x[i]});
    return total;
  }
  const Vector<Total> nothing(is_sum ? 0 : -std::numeric_limits<Total>::infinity());
  Vector<Total> chains[4]{nothing, nothing, nothing, nothing};
  Index i = 0;
  for (; i + 4 * step <= columns; i += 4 * step) {
#pragma GCC unroll 4
    for (int k = 0; k < 4; ++k) chains[k] = both(chains[k], Whole<Total>::load(x + i + k * step));
  }
  sweep<Total>(i, columns, [&](Index at, auto lanes) { chains[0] = both(chains[0], lanes.load(x + at, nothing)); });
  return fold_lanes(both(both(chains[0], chains[1]), both(chains[2], chains[3])), both);
}

/// Gathers `Count` neighbouring vectors of each row into the same totals. With few, the rows take turns in chains.
template <class Functor, class T, int Count>
void reduce_strip(double* totals, const Block& in, Index row, Index last_row, Index column, auto lanes) {
  constexpr int chains = 4 / Count;
  const Functor both;
  const auto load = [&](int i) {
    return lanes.load(row_of<T>(in, row + i / Count) + column + i % Count * width<double>);
  };
  Wide own[4];
  for (int k = 0; k < Count; ++k) own[k] = lanes.load(totals + column + k * width<double>);
  for (int k = Count; k < 4; ++k) own[k] = std::is_same_v<Functor, functors::Add> ? Wide(0) : own[k % Count];
  for (; row + chains <= last_row; row += chains) {
#pragma GCC unroll 4
    for (int i = 0; i < 4; ++i) own[i] = both(own[i], load(i));
  }
  for (; row < last_row; ++row) {
    for (int k = 0; k < Count; ++k) own[k] = both(own[k], load(k));
  }
  for (int k = Count; k < 4; ++k) own[k % Count] = both(own[k % Count], own[k]);
  for (int k = 0; k < Count; ++k) lanes.store(totals + column + k * width<double>, own[k]);
}

template <class T, class Functor>
[[gnu::flatten]] void reduce_block(Index rows, Index columns, const Block& out, const Block& in, const Block& /*b*/,
                                   const Block& /*c*/) {
  const Index together = out.column_step != 0 && out.row_step == 0 ? (columns > 32 ? 32 : 128) : 1;
  for (Index row = 0; row < rows; row += together) {
    auto* totals = row_of<double>(out, row);
    if (out.column_step == 0) {
      *totals = Functor()(*totals, reduce_row<Functor>(row_of<T>(in, row), columns));
      continue;
    }
    const Index last = smaller(row + together, rows);
    Index i = 0;
    for (; i + 4 * width<double> <= columns; i += 4 * width<double>)
      reduce_strip<Functor, T, 4>(totals, in, row, last, i, Whole<double>());
    for (; i + 2 * width<double> <= columns; i += 2 * width<double>)
      reduce_strip<Functor, T, 2>(totals, in, row, last, i, Whole<double>());
    sweep<double>(i, columns,
                  [&](Index at, auto lanes) { reduce_strip<Functor, T, 1>(totals, in, row, last, at, lanes); });
  }
}

}  // namespace

template <Isa, class T>
[[gnu::flatten]] BlockFunction vector_function(std::size_t functor, bool one_dense_row) {
  BlockFunction function = nullptr;
  functors::All::visit(functor, [&]<class Functor>(Functor) {
    if constexpr (Functor::by_lane) {
      function = map_each<T, Functor>;
    } else if constexpr (Functor::signature <= functors::Signature::numbers) {
      function = one_dense_row ? map_row<T, Functor> : map_block<T, Functor>;
    }
  });
  return function;
}

template <Isa, class T>
BlockFunction reduce_function(detail_::Loop::Combine combine) {
  return combine == detail_::Loop::Combine::sum ? reduce_block<T, functors::Add> : reduce_block<T, functors::Maximum>;
}

template BlockFunction vector_function<this_isa, float>(std::size_t, bool);
template BlockFunction vector_function<this_isa, double>(std::size_t, bool);
template BlockFunction reduce_function<this_isa, float>(detail_::Loop::Combine);
template BlockFunction reduce_function<this_isa, double>(detail_::Loop::Combine);

}  // namespace cotan::cpu
