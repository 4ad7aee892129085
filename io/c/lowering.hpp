// The rules that leave only what the printer knows, and what each family of ops becomes.
#pragma once

#include <cotan/io/c/ops.hpp>

namespace cotan::detail_ {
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
}  // namespace cotan::detail_

namespace cotan::c {

/// Takes apart the ops whose parts are ordinary ones, so that tiles can cut those.
extern const Rewrite take_apart_for_c;
/// Leaves only what the printer knows: what fuses into loops, scans, the ops of a history, and those of ops.hpp.
extern const Rewrite lower_for_c;

Var filled(const Graph& graph, const Type& type, double value);
/// The indices again, once they are known to be in the range.
Var in_range(const Var& indices, Index first, Index last, const std::string& label);

Var lowered(const detail_::Gather& op, const Match& match);
Vars lowered(const detail_::SumRows& op, const Match& match);
/// A sum of a table and of a scatter onto zeros is a scatter onto that table. Nothing for other ops.
std::optional<Vars> scattered_onto(const Match& match);
Var lowered(const detail_::TopPositions& op, const Match& match);
Var lowered(const detail_::CumulativeSum& op, const Match& match);

/// With Winograd's method in each convolution that it suits.
detail_::Computation with_winograd(const detail_::Computation& computation, const detail_::Compilation& how);

Var lowered(const detail_::FusedAttention& op, const Match& match);
Var lowered(const detail_::MatMul& op, const Match& match);

/// A norm's pass in the dtype of its data, with the sums and the algebra of the channels in f64. Nothing for other ops.
std::optional<Vars> lowered_pass(const Match& match);

/// `pad`, of the axes between the first and the last.
Var with_border(const Var& x, const Dims& before, const Dims& after, double value);

/// On channels-last images. The padding is written out first, so that no loop has to test for it.
Var lowered(const detail_::Convolution& op, const Match& match);
Var lowered(const detail_::Pooling& op, const Match& match);

/// Applies the op, and first transposes a factor where that pays. Such a transpose is an ordinary node, so all that
/// read one weight share it, and it leaves the body of a loop.
Var contract(Contraction op, Vars factors, const Match& match);

/// Applies a Walk.
Var walk(const std::string& label, const Type& result, const detail_::Loop& loop, const Var& x);

}  // namespace cotan::c
