// Going on from a fit's checkpoint.
#pragma once

#include <cotan/train/detail/run.hpp>

namespace cotan::detail {

/// Returns whether there was a checkpoint. Whatever is wrong with it, or with writing the next one, is an error before
/// the model changes.
bool resume(Run& run, const Layer& model, const Optimizer& optimizer, const Dataset& data, const FitOptions& options,
            Line line);

}  // namespace cotan::detail
