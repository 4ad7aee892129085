#include <cotan/engine/detail/shapes.hpp>
#include <cotan/engine/error.hpp>
#include <cotan/engine/shape.hpp>

namespace cotan {

Dims Dims::filled(int size, Index value) {
  Dims dims;
  for (int i = 0; i < size; ++i) dims.push_back(value);
  return dims;
}

void Dims::push_back(Index value) {
  require(size_ < max_rank, "a tensor has at most ", max_rank, " axes");
  values_[size_++] = value;
}

Dims Dims::slice(int first, int last) const {
  require(0 <= first && first <= last && last <= size_, *this, " has no entries from ", first, " to ", last);
  return Dims(std::span(begin() + first, begin() + last));
}

void Dims::outside(Index i) const { fail(*this, " has no entry ", i); }

std::ostream& operator<<(std::ostream& stream, const Dims& dims) {
  stream << '[';
  for (int i = 0; i < dims.size(); ++i) stream << (i > 0 ? "," : "") << dims[i];
  return stream << ']';
}

Index element_count(const Shape& shape) {
  constexpr Index limit = Index{1} << 56;  // leaves room to count bytes, and to add up many buffers
  Index count = 1;                         // without the zeros, so that strides cannot overflow either
  for (const Index size : shape) {
    require(size >= 0, "shape ", shape, " has a negative size");
    const bool overflow = __builtin_mul_overflow(count, std::max<Index>(size, 1), &count);
    require(!overflow && count <= limit, "shape ", shape, " has too many elements");
  }
  return shape.contains(0) ? 0 : count;
}

Dims strides_of(const Shape& shape) {
  Dims strides = Dims::filled(shape.size(), 1);
  for (int axis = shape.size() - 1; axis > 0; --axis) strides[axis - 1] = strides[axis] * shape[axis];
  return strides;
}

Dims unravel(Index flat, const Shape& shape) {
  Dims position = shape;
  for (int axis = shape.size() - 1; axis >= 0; --axis) {
    position[axis] = flat % shape[axis];
    flat /= shape[axis];
  }
  return position;
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  if (a == b) return a;
  const int rank = std::max(a.size(), b.size());
  Shape result = padded_to_rank(a, rank);
  const Shape other = padded_to_rank(b, rank);
  for (int axis = 0; axis < rank; ++axis) {
    if (result[axis] == 1) result[axis] = other[axis];
    require(other[axis] == 1 || other[axis] == result[axis], "sizes ", result[axis], " and ", other[axis],
            " do not broadcast");
  }
  return result;
}

bool broadcasts_to(const Shape& from, const Shape& to) {
  return from.size() <= to.size() && std::equal(from.begin(), from.end(), to.end() - from.size(),
                                                [](Index a, Index b) { return a == 1 || a == b; });
}

Shape padded_to_rank(const Shape& shape, int rank) { return joined(Shape::filled(rank - shape.size(), 1), shape); }

Axes all_axes(int rank) {
  Axes axes;
  for (int axis = 0; axis < rank; ++axis) axes.push_back(axis);
  return axes;
}

Axes resolve_axes(const Axes& axes, int rank) {
  Axes resolved;
  for (const Index given : axes) {
    require(-rank <= given && given < rank, "axis ", given, " is outside rank ", rank);
    const Index axis = given < 0 ? given + rank : given;
    require(!resolved.contains(axis), "axis ", axis, " is given twice in ", axes);
    resolved.push_back(axis);
  }
  return resolved;
}

Shape reduced_shape(const Shape& shape, const Axes& axes, bool keep_axes) {
  const Axes reduced = resolve_axes(axes, shape.size());
  Shape result;
  for (int axis = 0; axis < shape.size(); ++axis) {
    if (!reduced.contains(axis)) {
      result.push_back(shape[axis]);
    } else if (keep_axes) {
      result.push_back(1);
    }
  }
  return result;
}

Dims permute(const Dims& dims, const Axes& order) {
  Dims result;
  for (const Index axis : order) result.push_back(dims[axis]);
  return result;
}

Dims joined(Dims first, const Dims& second) {
  for (const Index entry : second) first.push_back(entry);
  return first;
}

Axes inverse_order(const Axes& order) {
  Axes inverse = order;
  for (int i = 0; i < order.size(); ++i) inverse[order[i]] = i;
  return inverse;
}

}  // namespace cotan
