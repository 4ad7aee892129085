// The ops that exist only to be printed. They never run, and having no == they are never
// taken for constants.
#pragma once

#include <cotan/engine/apply.hpp>
#include <cotan/io/c/nest.hpp>
#include <cotan/ops/math/indexing.hpp>

namespace cotan::c {

/// What an exported function returns.
enum Status : std::uint8_t { ok, bad_data, not_finite, bad_call };

struct Printed {
  std::string label;
  Type result;

  std::string name() const { return label; }
  Types setup(const Types&) const { return {result}; }
  static bool has_kernel(const Types&) { return true; }
  static Kernel prepare(Preparation&) {
    return [](const Call&) { fail("it can only be printed"); };
  }
};

/// c[...] = the sum of a[...] * b[...]. Matrix products, convolutions and their gradients are all this.
struct Contraction : Printed {
  /// With the strides in a, b and c. The sum is over the axes along which c does not move. `contract` puts them in c's
  /// order, with those last.
  std::vector<Axis> axes;
  /// Whether the other axes reach some element of c twice, or never.
  bool overlaps = false;
  /// In a and b.
  std::array<Index, 2> starts{};
  /// With this, two more inputs are a result from elsewhere and whether that is sound, in which case it is copied.
  bool is_fallback = false;
};

/// Among the strides of a contraction's axis, after those of the factors.
inline constexpr std::size_t result_cursor = 2;
inline bool is_summed(const Axis& axis) { return axis.strides[result_cursor] == 0; }

/// Of making a factor contiguous along an axis, if that can be done.
using CostOfMoving = std::function<std::optional<Index>(const Axis& lanes, std::size_t factor)>;
/// The axis for the lanes of the vectors.
std::size_t best_lanes(std::span<const Axis> axes, DType dtype, const CostOfMoving& cost_of_moving);
/// Whether a copy of a factor in the order of its reading is no larger than it.
bool can_pack(std::span<const Axis> axes, std::size_t factor, Index size);

/// A loop with strides that no view has, such as those of windows that overlap.
struct Walk : Printed {
  detail_::Loop loop;
};

/// Inputs: a table, a list of rows and their indices. The output is the table with each row added at its index.
struct Scatter : Printed {
  detail_::Lookup lookup;
  bool is_onto_zeros = true;
};

/// An op that brings its C as text, as a custom op can.
struct Verbatim : Printed {
  std::string body;

  std::string c_code(const Types&) const { return body; }
};

}  // namespace cotan::c
