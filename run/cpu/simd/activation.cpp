#include <cotan/run/cpu/activation.hpp>
#include <cotan/run/cpu/simd/math.hpp>

namespace cotan::cpu {
namespace {

/// Rows go through each stage a few at a time, so that short ones do not wait for their own results.
constexpr Index rows_together = 16;

template <class T>
Vector<T> shifted_exp(Vector<T> x, T largest) {
  return compute(functors::Exp(), x - Vector<T>(largest));
}

/// Sums in T for a stretch, which is fast, and the stretches in f64, which keeps a long row exact.
template <class T>
double sum_of(Index columns, const auto& term) {
  constexpr Index stretch = 16 * width<T>;
  double total = 0;
  for (Index first = 0; first < columns; first += stretch) {
    Vector<T> sum(0);
    sweep<T>(first, smaller(first + stretch, columns), [&](Index i, auto lanes) { sum += term(i, lanes); });
    total += fold_lanes(sum, functors::Add());
  }
  return total;
}

template <class T>
void scale_row(T* row, Index columns, double factor) {
  sweep<T>(0, columns,
           [=](Index i, auto lanes) { lanes.store(row + i, lanes.load(row + i) * Vector<T>(static_cast<T>(factor))); });
}

template <class T>
constexpr Index longest_short_row = 2 * width<T>;

/// Each lane takes a row, so that nothing is folded. There are at most as many rows as lanes.
template <class T>
void softmax_of_short_rows(const T* from, Index rows, Index columns, bool logarithm, T* to) {
  Vector<T> x[longest_short_row<T>];
  read_across(from, columns, rows, columns, [&](Index column, Index, Vector<T> value) { x[column] = value; });
  Vector<T> largest = x[0];
  for (Index i = 1; i < columns; ++i) largest = xsimd::max(largest, x[i]);
  Vector<T> total(0);
  for (Index i = 0; i < columns; ++i) {
    const Vector<T> power = compute(functors::Exp(), x[i] - largest);
    total += power;
    x[i] = logarithm ? x[i] - largest : power;
  }
  const Vector<T> common = logarithm ? compute(functors::Log(), total) : Vector<T>(1) / total;
  for (Index i = 0; i < columns; ++i) x[i] = logarithm ? x[i] - common : x[i] * common;
  write_across(x, columns, rows, to);
}

}  // namespace

// Where the largest loses a NaN, that still makes the row's sum NaN.
template <Isa, class T>
[[gnu::flatten]] void softmax_rows(const T* from, Index rows, Index columns, bool logarithm, T* to) {
  if (columns <= longest_short_row<T> && rows >= width<T> / 2) {
    for (Index row = 0; row < rows; row += width<T>)
      softmax_of_short_rows(from + row * columns, smaller(rows - row, width<T>), columns, logarithm,
                            to + row * columns);
    return;
  }
  const Vector<T> lowest(-std::numeric_limits<T>::infinity());
  for (Index first = 0; first < rows; first += rows_together) {
    const Index count = smaller(rows - first, rows_together);
    const T* x = from + first * columns;
    T* y = to + first * columns;
    T largest[rows_together];
    double total[rows_together];
    for (Index row = 0; row < count; ++row) largest[row] = largest_of(x + row * columns, columns);
    for (Index row = 0; row < count; ++row) {
      total[row] = sum_of<T>(columns, [&](Index i, auto lanes) {
        const Vector<T> power = shifted_exp(lanes.load(x + row * columns + i, lowest), largest[row]);
        if (!logarithm) lanes.store(y + row * columns + i, power);
        return power;
      });
    }
    for (Index row = 0; row < count; ++row) {
      if (!logarithm) {
        scale_row(y + row * columns, columns, 1 / total[row]);
        continue;
      }
      const Vector<T> log_total(static_cast<T>(__builtin_log(total[row])));
      sweep<T>(row * columns, (row + 1) * columns, [&](Index i, auto lanes) {
        lanes.store(y + i, lanes.load(x + i) - Vector<T>(largest[row]) - log_total);
      });
    }
  }
}

template <Isa, class T>
[[gnu::flatten]] void softmax_gradient_rows(const T* y, Index rows, Index columns, T scale, T* gradient) {
  for (; rows > 0; --rows, y += columns, gradient += columns) {
    const Vector<T> mean(static_cast<T>(
        sum_of<T>(columns, [&](Index i, auto lanes) { return lanes.load(y + i) * lanes.load(gradient + i); })));
    sweep<T>(0, columns, [&](Index i, auto lanes) {
      lanes.store(gradient + i, lanes.load(y + i) * Vector<T>(scale) * (lanes.load(gradient + i) - mean));
    });
  }
}

// The other classes are summed apart from the label's, or a confident right answer would lose its small loss and
// gradient.
template <Isa, class T>
[[gnu::flatten]] void cross_entropy_rows(const T* logits, const Index* labels, Index rows, Index columns, T* losses,
                                         T* gradient) {
  for (Index first = 0; first < rows; first += rows_together) {
    const Index count = smaller(rows - first, rows_together);
    const T* x = logits + first * columns;
    T* y = gradient + first * columns;
    const Index* label = labels + first;
    double own[rows_together];
    double others[rows_together];
    for (Index row = 0; row < count; ++row) {
      const T largest = largest_of(x + row * columns, columns);
      losses[first + row] = largest - x[row * columns + label[row]];
      sweep<T>(row * columns, (row + 1) * columns,
               [&](Index i, auto lanes) { lanes.store(y + i, lanes.load(x + i) - Vector<T>(largest)); });
    }
    sweep<T>(0, count * columns,
             [&](Index i, auto lanes) { lanes.store(y + i, compute(functors::Exp(), lanes.load(y + i))); });
    for (Index row = 0; row < count; ++row) {
      own[row] = y[row * columns + label[row]];
      y[row * columns + label[row]] = 0;
    }
    for (Index row = 0; row < count; ++row)
      others[row] = sum_of<T>(columns, [&](Index i, auto lanes) { return lanes.load(y + row * columns + i); });
    for (Index row = 0; row < count; ++row) {
      const double scale = 1 / (own[row] + others[row]);
      scale_row(y + row * columns, columns, scale);
      y[row * columns + label[row]] = static_cast<T>(-others[row] * scale);
      others[row] += own[row] - 1;
    }
    T rest[rows_together]{};
    for (Index row = 0; row < count; ++row) rest[row] = static_cast<T>(others[row]);
    sweep<T>(0, count, [&](Index i, auto lanes) {
      lanes.store(losses + first + i,
                  lanes.load(losses + first + i) + compute(functors::Log1p(), lanes.load(rest + i)));
    });
  }
}

template void softmax_rows<this_isa>(const float*, Index, Index, bool, float*);
template void softmax_rows<this_isa>(const double*, Index, Index, bool, double*);
template void softmax_gradient_rows<this_isa>(const float*, Index, Index, float, float*);
template void softmax_gradient_rows<this_isa>(const double*, Index, Index, double, double*);
template void cross_entropy_rows<this_isa>(const float*, const Index*, Index, Index, float*, float*);
template void cross_entropy_rows<this_isa>(const double*, const Index*, Index, Index, double*, double*);

}  // namespace cotan::cpu
