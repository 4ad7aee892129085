// Recomputing the running statistics of batch norm, as after averaging weights or moving to other data.
#pragma once

#include <cotan/engine/device.hpp>
#include <cotan/layers/layer.hpp>
#include <cotan/train/dataset.hpp>

namespace cotan {

struct RecomputeOptions {
  Index batch = 256;
  /// Decides the order of the samples, which matters only to a norm that is applied to its own results.
  std::uint64_t seed = 0;
  Device device{};
};

/// Gives each batch norm that is not frozen the mean and the variance that it would see if the inputs of `data` were
/// one batch, without dropout, and without the elements that are not finite. Unless they do fit in one batch, that
/// takes a pass over them for each norm. No weight changes. After an error no state has changed either.
void recompute_statistics(const Layer& model, const Dataset& data, const RecomputeOptions& options = {},
                          Line line = Line::current());

}  // namespace cotan
