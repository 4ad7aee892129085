#include <cmath>
#include <cotan/engine/counter.hpp>
#include <cotan/train/detail/sketch.hpp>
#include <numeric>

namespace cotan::detail_ {
namespace {

/// A random weight of a size from 1 to 2, with either sign. None is near 0, so no element can change unseen.
double sketch_weight(const Stream& stream, Index index) {
  const double draw = 2 * stream.uniform(index);
  return draw < 1 ? -1 - draw : draw;
}

/// NaN and the infinities count as arbitrary numbers.
double tamed(double x) {
  if (std::abs(x) < 1e100) return x;
  return std::isnan(x) ? 0.375 : std::copysign(3.25, x);
}

/// The size of a dtype's rounding errors, relative to those of f32. It scales the tolerance of `agree`.
double roughness_of(DType dtype) {
  if (!is_floating(dtype)) return 1e-7;
  return is_half(dtype) ? 100 : 1;
}

}  // namespace

Sketch sketch_of(const Tensor& tensor, Index pairs, std::uint64_t seed) {
  Sketch sketch(2 * pairs);
  if (tensor.size() == 0) return sketch;
  const Index rows = tensor.rank() > 0 ? tensor.size(0) : 1;
  const Index width = tensor.size() / rows;
  std::vector<double> sums(width);
  std::vector<double> squares(width);
  const Stream of_rows = Stream(seed).fork("rows");
  on_dtype(tensor.dtype(), [&]<class T>(T) {
    const T* next = tensor.view<T>().data();
    for (Index row = 0; row < rows; ++row) {
      const double weight = rows == 1 ? 1 : sketch_weight(of_rows, row);
      for (Index column = 0; column < width; ++column) {
        const double x = tamed(convert<double>(*next++));
        sums[column] += weight * x;
        squares[column] += x * x;
      }
    }
  });
  const Stream of_columns = Stream(seed).fork("columns");
  for (Index column = 0; column < width; ++column) {
    sketch[2 * (column % pairs)] +=
        (tensor.size() == 1 && seed == 0 ? 1 : sketch_weight(of_columns, column)) * sums[column];
    sketch[2 * (column % pairs) + 1] += squares[column] * std::pow(roughness_of(tensor.dtype()), 2);
  }
  return sketch;
}

Sketch sketch_of(const Dataset& data) {
  constexpr Index at_a_time = 256;  // so that sequences are never all padded at once
  constexpr Index pairs = 32;
  Sketch total;
  for (Index first = 0; first < data.size(); first += at_a_time) {
    std::vector<Index> rows(std::min(at_a_time, data.size() - first));
    std::iota(rows.begin(), rows.end(), first);
    const Dataset part = data.select(rows);
    Sketch all;
    for (const Tensor& tensor : part.tensors())
      std::ranges::copy(sketch_of(tensor, pairs, first), std::back_inserter(all));
    merge(total, all);
  }
  return total;
}

void merge(Sketch& total, const Sketch& part) {
  total.resize(part.size());
  std::ranges::transform(total, part, total.begin(), std::plus());
}

bool agree(const Sketch& a, const Sketch& b, double tolerance) {
  if (a.size() != b.size()) return false;
  for (std::size_t i = 0; i + 1 < a.size(); i += 2) {
    const double allowed = tolerance * std::sqrt(std::max(a[i + 1], b[i + 1]));
    if (std::abs(a[i] - b[i]) > allowed || std::abs(std::sqrt(a[i + 1]) - std::sqrt(b[i + 1])) > allowed) return false;
  }
  return true;
}

}  // namespace cotan::detail_
