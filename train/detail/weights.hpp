// A loss or a metric as it would be if each sample were there as often as its weight says.
#pragma once

#include <cotan/ops/samples/flow.hpp>

namespace cotan::detail_ {

/// Gives the metric as an f64 scalar, from those of its arguments whose first axis counts the samples.
using MetricOfSamples = std::function<Var(const Vars& samples)>;

/// `weights` is f64. A metric that compares samples is an error when it runs.
Var with_sample_weights(const MetricOfSamples& metric, const std::string& name, const Vars& samples,
                        const Var& weights);

/// Builds `root` again in its own graph. `replace` gets each node with its new inputs, and may give other outputs.
Var rebuilt(const Var& root, const std::function<std::optional<Vars>(const Node&, const Vars&)>& replace);

/// The same with the moments among the nodes from number `first` written as sums.
Var with_moments_as_sums(const Var& root, Id first);

}  // namespace cotan::detail_
