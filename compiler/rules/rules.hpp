// The built-in rules, each in the file of its family. rules.cpp puts them in order.
#pragma once

#include <cotan/compiler/options.hpp>
#include <cotan/engine/op.hpp>

namespace cotan::detail {

std::optional<Vars> read_through_broadcast(const Match& match);
std::optional<Vars> read_transposed(const Match& match);
std::optional<Vars> defer_transposes(const Match& match);
std::optional<Vars> pool_before_relu(const Match& match);
std::optional<Vars> pool_before_bias(const Match& match);
std::optional<Vars> fold_batch_norm(const Match& match);
std::optional<Vars> merge_sweeps(const Match& match);
std::optional<Vars> spell_out_affine(const Match& match);

}  // namespace cotan::detail
