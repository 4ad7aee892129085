// The samples of a data set that has sequences of unequal lengths.
#pragma once

#include <cotan/train/dataset.hpp>
#include <mutex>

namespace cotan {

struct Dataset::Ragged {
  Ragged(std::vector<Samples> given, detail::Roles given_roles);
  /// Some samples of another, in the same buckets.
  Ragged(const Ragged& other, std::span<const Index> samples);

  Index size() const { return std::ssize(steps); }
  std::vector<Tensor> padded(std::span<const Index> samples) const;
  /// All samples as one batch, which is made when it is first wanted.
  const std::vector<Tensor>& whole() const;

  detail::Roles roles;
  std::vector<Samples> columns;
  std::vector<Index> steps;  // the bucket of each sample

 private:
  mutable std::once_flag once_;
  mutable std::vector<Tensor> whole_;
};

}  // namespace cotan
