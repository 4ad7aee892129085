// The ops that exist only to be printed, and the rule that makes them. They never run, and having no == they are never
// taken for constants.
#pragma once

#include <cotan/engine/apply.hpp>
#include <cotan/io/c/nest.hpp>
#include <cotan/ops/math/indexing.hpp>

namespace cotan::detail {
struct Compilation;
struct Computation;
struct Convolution;
struct CumulativeSum;
struct FusedAttention;
struct Gather;
struct MatMul;
struct SumRows;
struct TopPositions;
struct Pooling;
}  // namespace cotan::detail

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
  /// From the outermost, with the strides in a, b and c. The sum is over the axes along which c does not move.
  std::vector<Axis> axes;
  /// Whether the other axes reach some element of c twice, or never.
  bool overlaps = false;
  /// In a and b.
  std::array<Index, 2> starts{};

  /// What it would take to make a factor contiguous along another axis: nothing, a step of its own, or too much.
  enum class Layout : std::uint8_t { free, movable, fixed };
};

/// The axis for the lanes of the vectors. The factors have these `sizes`.
std::size_t best_lanes(std::span<const Axis> axes, std::array<Contraction::Layout, 2> layouts,
                       std::array<Index, 2> sizes, DType dtype);
/// Whether a copy of a factor in the order of its reading is no larger than it.
bool can_pack(std::span<const Axis> axes, std::size_t factor, Index size);

/// Applies the op, and first transposes a factor where that pays. Such a transpose is an ordinary node, so all that
/// read one weight share it, and it leaves the body of a loop.
Var contract(Contraction op, Vars factors, const Match& match);

/// A loop with strides that no view has, such as those of windows that overlap.
struct Walk : Printed {
  detail::Loop loop;
};

/// Inputs: a table, a list of rows and their indices. The output is the table with each row added at its index.
struct Scatter : Printed {
  detail::Lookup lookup;
  bool is_onto_zeros = true;
};

/// An op that brings its C as text, as a custom op can.
struct Verbatim : Printed {
  std::string body;

  std::string c_code(const Types&) const { return body; }
};

/// Takes apart the ops whose parts are ordinary ones, so that tiles can cut those.
extern const Rewrite take_apart_for_c;
/// Leaves only what the printer knows: what fuses into loops, scans, the ops of a history, and the ops above.
extern const Rewrite lower_for_c;

/// The indices again, once they are known to be in the range.
Var in_range(const Var& indices, Index first, Index last, const std::string& label);

Var lowered(const detail::Gather& op, const Match& match);
Vars lowered(const detail::SumRows& op, const Match& match);
/// A sum of a table and of a scatter onto zeros is a scatter onto that table. Nothing for other ops.
std::optional<Vars> scattered_onto(const Match& match);
Var lowered(const detail::TopPositions& op, const Match& match);
Var lowered(const detail::CumulativeSum& op, const Match& match);

/// With Winograd's method in each convolution that it suits.
detail::Computation with_winograd(const detail::Computation& computation, const detail::Compilation& how);

Var lowered(const detail::FusedAttention& op, const Match& match);
Var lowered(const detail::MatMul& op, const Match& match);

/// A norm's pass in the dtype of its data, with the sums and the algebra of the channels in f64. Nothing for other ops.
std::optional<Vars> lowered_pass(const Match& match);

/// `pad`, of the axes between the first and the last.
Var with_border(const Var& x, const Dims& before, const Dims& after, double value);

/// On channels-last images. The padding is written out first, so that no loop has to test for it.
Var lowered(const detail::Convolution& op, const Match& match);
Var lowered(const detail::Pooling& op, const Match& match);

}  // namespace cotan::c
