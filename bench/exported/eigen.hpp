// The baseline: a model in Eigen, with its sizes as template arguments.
#pragma once

#include <functional>
#include <string>

using Inference = std::function<void(const float* input, float* output)>;

/// "tiny", "gru" or "lstm". `weights` gives a parameter's elements by its path.
Inference in_eigen(const std::string& name, const std::function<const float*(const std::string& path)>& weights);
