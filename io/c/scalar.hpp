// The algebra of straight scalar code. It spends no operation on a zero or a one, and in a derivative it gathers the
// constant factors along a path into one.
#pragma once

#include <cotan/io/c/instructions.hpp>

namespace cotan::c {

/// factor * value
struct Scalar {
  Value plain() const { return factor == 1 ? value : value * Value(factor); }

  Value value;
  double factor = 1;
  /// Whether a derivative has gone into it.
  bool is_derived = false;
};

/// The result, and whether it takes an operation. Only in a derivative does a zero absorb an infinity or NaN, since
/// there it means that there is no path.
std::pair<Scalar, bool> simplified(const detail_::Loop::Instruction& instruction, const std::vector<Scalar>& x,
                                   bool is_derivative);

}  // namespace cotan::c
