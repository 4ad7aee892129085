// What the benchmark times. docs/performance.md describes each workload. All go through the public API.
#pragma once

#include <cotan/cotan.hpp>

struct Step {
  /// Runs once, on data that is already in memory.
  std::function<void()> run;
  /// The program that it runs, where there is just one.
  std::function<const cotan::Program&()> program{};
  /// Of a composed network: the inputs in their order, with their values, and the program's output.
  cotan::Feed feed{};
  cotan::Var loss{};
};

struct Setting {
  cotan::Device device;
  cotan::DebugOptions debug;
  /// Under mpirun, the ranks share each training batch.
  cotan::Team team;
  /// The JSON file with the sizes of the composed networks.
  std::string sizes;
};

struct Workload {
  std::string name;
  std::function<Step(const Setting&, cotan::Layout)> prepare;
  /// Whether the caller's data is timed in both layouts.
  bool both_layouts = false;
  /// Whether it runs only when it is named.
  bool extra = false;
};

const std::vector<Workload>& workloads();
/// Those of them that are written from plain ops.
std::vector<Workload> composed_workloads();
