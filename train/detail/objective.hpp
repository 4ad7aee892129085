// What a trainer minimizes and measures, as nodes of a graph.
#pragma once

#include <cotan/layers/layer.hpp>
#include <cotan/train/dataset.hpp>
#include <cotan/train/detail/divisors.hpp>
#include <cotan/train/metrics.hpp>

namespace cotan::detail {

struct Objective {
  Objective(Layer given_model, Loss loss, const std::vector<Metric>& more);

  /// From a batch's tensors, the loss and, in inference, the other metrics, as f64.
  Vars measure(const Vars& batch);
  std::string name_of(std::size_t value) const { return value < metrics.size() ? metrics[value].name : "accuracy"; }

  Layer model;
  std::vector<Metric> metrics;
  Divisors divisors;
  /// Of the batch that the next graph is for.
  Roles roles;
};

}  // namespace cotan::detail
