// A graph has fixed shapes, and users' code does sums with them in plain C++, where nothing can follow it. So to leave
// an axis open, the model is written for a few sizes and the results are compared. They may differ only in constants,
// and each of those is replaced by nodes that compute it from the shapes of earlier values.
#pragma once

#include <cotan/io/onnx/writer.hpp>

namespace cotan::detail_ {

/// Two fix a formula, and the others test it.
constexpr int trial_count = 4;

using Trials = std::array<ExportedGraph, trial_count>;

/// One graph for all sizes, with the first trial's inputs and outputs. A difference that has no formula is an error.
onnx::GraphProto for_any_size(const Trials& trials);

/// The graph as export writes it after an import with inputs of these types.
ExportedGraph specialized(const ExportedGraph& written, const Types& inputs);

/// Whether both compute each output by the same operators from the same inputs, weights and constants.
bool same_computation(const ExportedGraph& a, const ExportedGraph& b);

[[noreturn]] void refuse_open_size(const std::string& what);

}  // namespace cotan::detail_
