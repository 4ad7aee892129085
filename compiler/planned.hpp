// A scan whose body has its plan. It is here so that exporters can recognise it.
#pragma once

#include <cotan/run/cpu/scan.hpp>

namespace cotan::detail {

struct PlannedScan {
  cpu::Repetition loop;
  Types outputs;
  bool is_pure;

  std::string name() const { return loop.over_tiles ? "tiles" : "scan"; }
  Types setup(const Types&) const { return outputs; }
  static bool has_kernel(const Types&) { return true; }
  Kernel prepare(Preparation& node) const { return cpu::prepare_scan(node, loop); }
  bool operator==(const PlannedScan& other) const { return is_pure && loop.plan == other.loop.plan; }
};

}  // namespace cotan::detail
