// Runs the plan of a body once for each step of a scan, or for each tile of a batch. Nothing is copied on the way: the
// plan's inputs are pointed at their parts of the node's, and its results at their places in the node's outputs.
#pragma once

#include <cotan/compiler/planned.hpp>

namespace cotan::cpu {

Kernel prepare_scan(const detail_::PlannedScan& op, Preparation& node);
Kernel prepare_tiles(const detail_::Tiles& op, detail_::StepPreparation& node);

}  // namespace cotan::cpu
