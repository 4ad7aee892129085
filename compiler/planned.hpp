// The ops that repeat a plan. The inputs of each are the plan's: first those that vary, and then the captured ones.
#pragma once

#include <cotan/compiler/plan.hpp>

namespace cotan::detail_ {

/// Inputs that vary: the carried values, and the stacks to slice. Outputs: the stacks, and the carried values.
struct PlannedScan {
  std::shared_ptr<const Plan> body;
  Index carried, sliced;
  Index length;
  bool reverse;
  Types outputs;
  bool is_pure;

  static std::string name() { return "scan"; }
  Types setup(const Types&) const { return outputs; }
  bool operator==(const PlannedScan& other) const { return is_pure && body == other.body; }
};

/// Runs a body on each tile of a batch, in any order and on any thread.
struct Tiles {
  struct Tile {
    /// Tiles of different sizes have different bodies.
    std::size_t body;
    /// Where it starts in each input that varies, and then in each output, in bytes.
    std::vector<Index> offsets;
  };

  std::vector<std::shared_ptr<const Plan>> bodies;
  std::vector<Tile> tiles;
  Index varying;
  Types outputs;

  static std::string name() { return "tiles"; }
  Types setup(const Types&) const { return outputs; }
};

}  // namespace cotan::detail_
