// Seeded random functions of three inputs, made of all public ops.
#pragma once

#include <set>

#include "support.hpp"

/// Every value has the shape [batch, channels, side, side] or broadcasts to it, so any two can meet.
struct GraphSize {
  Index batch, channels, side;
};

/// The names of the ways in which a graph can grow.
std::vector<std::string> move_names();

/// Each pair of seeds starts with the next move. Those that it makes are added to `made`. Without `kinks`, it leaves
/// out those that rounding could tip over.
Function random_graph(std::uint64_t seed, std::set<std::string>* made = nullptr, bool kinks = true);

std::vector<Tensor> random_inputs(std::uint64_t seed, const GraphSize& size, DType dtype);
