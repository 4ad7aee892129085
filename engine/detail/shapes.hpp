// Arithmetic on shapes that only the library needs.
#pragma once

#include <cotan/engine/shape.hpp>

namespace cotan {

/// How many elements apart the neighbours along each axis lie in dense row-major storage.
Dims strides_of(const Shape& shape);

/// The position of element number `flat` in row-major order.
Dims unravel(Index flat, const Shape& shape);

/// `shape` with leading 1s up to `rank`.
Shape padded_to_rank(const Shape& shape, int rank);

/// One list after the other, and a list after one number.
Dims joined(Dims first, const Dims& second);
inline Dims prepended(Index first, const Dims& rest) { return joined({first}, rest); }

/// The order that undoes a `permute`.
Axes inverse_order(const Axes& order);

}  // namespace cotan
