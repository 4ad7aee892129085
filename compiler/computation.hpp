// What a program has to compute. The passes hand this on, each time as Vars of a new graph.
#pragma once

#include <cotan/engine/graph.hpp>
#include <cotan/engine/kernel.hpp>

namespace cotan::detail_ {

/// The parts of a run, in order.
enum class Stage : std::uint8_t {
  prologue,  ///< what depends on constants and parameters alone, and so needs no repeating until one of them changes
  forward,
  commit,  ///< the only stage that writes parameters
  backward,
};

inline constexpr std::array all_stages{Stage::prologue, Stage::forward, Stage::commit, Stage::backward};

/// A kernel that changes parameters in place when `fprop` ends, as an optimizer's step does. Its outputs are the
/// `targets`, holding their old values. One without targets is a check: by throwing, it stops those after it.
struct Update {
  std::string name;
  std::function<Kernel(Preparation&)> prepare;
  Vars inputs;
  Parameters targets{};
};

struct Computation {
  Vars inputs;  ///< with the output gradients
  Vars outputs;
  Vars gradients;
  std::vector<Update> updates;
  /// For the body of a loop: how many of its first inputs change from step to step. The others are captured.
  std::optional<Index> varying{};

  const Graph& graph() const { return outputs.at(0).graph(); }

  /// All the Vars above, and the same computation with others in their places.
  Vars roots() const;
  Computation with_roots(const Vars& roots) const;

  /// For each node of the graph, when it runs, or nothing if nothing depends on it.
  std::vector<std::optional<Stage>> stages() const;
};

}  // namespace cotan::detail_
