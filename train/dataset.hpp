// Samples in memory, and the batches that they are cut into.
#pragma once

#include <bitset>
#include <cotan/engine/tensor.hpp>
#include <functional>
#include <optional>

namespace cotan {

struct BatchOptions {
  /// Shuffles the samples. They stay in order without one.
  std::optional<std::uint64_t> seed{};
  /// Whether a last batch of a single sample, which batch norm cannot train on, joins the batch before.
  bool join_single = true;
};

/// What a target of i64 sequences is padded with. All else is padded with zeros.
inline constexpr Index padding_label = -1;

class Dataset;

namespace detail_ {
/// What a batch's tensors are for.
struct Roles {
  std::size_t targets = 1;
  bool weighted = false;
  /// Which are sequences. An input's lengths are the next input, and a target's follow the targets.
  std::bitset<64> padded_inputs{}, padded_targets{};

  std::size_t targets_with_lengths() const { return targets + padded_targets.count(); }
  std::size_t after_inputs() const { return targets_with_lengths() + (weighted ? 1 : 0); }
  bool operator==(const Roles&) const = default;
};
Roles roles_of(const Dataset& data);

/// From the inputs, the targets and any weights, unchecked. With `expand`, the first input is stored in a compact form
/// until it is asked for, as it is for each batch.
using Expand = std::function<Tensor(const Tensor&)>;
Dataset dataset_of(Roles roles, std::vector<Tensor> all, Expand expand = {});

/// The size of the first axis, which all of the tensors must share. If they do not, the message ends with `advice`.
Index count_samples(std::span<const Tensor> tensors, const char* advice = "");
/// How many `make_batches` gives.
Index count_batches(Index samples, Index batch_size, bool join_single);
Types tensor_types(std::span<const Tensor> tensors);
}  // namespace detail_

/// A model's inputs, the targets of its loss, and perhaps a weight for each sample. The first axis of each counts the
/// samples. A batch is one too. Copies share the tensors.
class Dataset {
 public:
  Dataset(Tensor input, Tensor target);
  Dataset(std::vector<Tensor> inputs, Tensor target);

  /// One tensor or several.
  struct Tensors : std::vector<Tensor> {
    Tensors(Tensor one) { push_back(std::move(one)); }
    Tensors(std::vector<Tensor> several) : vector(std::move(several)) {}
    Tensors(std::initializer_list<Tensor> several) : vector(several) {}
  };

  /// The weights are floats[samples], finite and not negative. In a trainer's loss, metrics and batch norms, a sample
  /// of weight 2 counts as two would. With a model or a loss that mixes samples in another way, they are an error.
  Dataset(Tensors inputs, Tensors targets, std::optional<Tensor> weights = {});

  /// One input of a data set, or its target: a tensor whose first axis counts the samples, or else a sequence for each
  /// sample, whose first axis counts its steps.
  struct Samples {
    Samples(Tensor all) : whole(std::move(all)) {}
    Samples(std::vector<Tensor> each) : sequences(std::move(each)) {}

    std::optional<Tensor> whole{};
    std::vector<Tensor> sequences{};
  };

  /// Sequences of unequal lengths are kept as they are, and padded batch by batch. Each input of sequences then gives
  /// the model two inputs: [samples, steps, ...] and the i64 lengths. A batch has a power of two of steps, from 8, or
  /// else as many as the longest of the set, so a handful of programs serves all lengths.
  static Dataset of_sequences(std::vector<Samples> inputs, Samples target);
  static Dataset of_sequences(std::vector<Tensor> sequences, Samples target);
  static Dataset of_sequences(std::vector<Samples> inputs, std::vector<Samples> targets, std::optional<Tensor> weights);

  Index size() const;
  std::span<const Tensor> inputs() const;
  std::span<const Tensor> targets() const;
  /// The first of them.
  const Tensor& target() const { return targets()[0]; }
  /// Null if there are none.
  const Tensor* weights() const;

  /// The inputs, the targets, the lengths of those targets that are sequences, and then any weights. For sequences this
  /// pads them all, as one batch.
  const std::vector<Tensor>& tensors() const;

  /// A copy of these samples, in this order, as one batch.
  Dataset select(std::span<const Index> samples) const;
  Dataset select(std::initializer_list<Index> samples) const { return select(std::span(samples)); }
  /// Shuffles, and holds this share of the samples out: `auto [train, test] = data.split(0.2, seed)`.
  std::pair<Dataset, Dataset> split(double held_out, std::uint64_t seed) const;

  /// As `make_batches`, but sequences are put with those that need as many steps.
  std::vector<std::vector<Index>> batches(Index batch_size, const BatchOptions& options = {}) const;

 private:
  friend Dataset detail_::dataset_of(detail_::Roles roles, std::vector<Tensor> all, detail_::Expand expand);
  friend detail_::Roles detail_::roles_of(const Dataset& data);
  struct Ragged;
  struct Data;
  explicit Dataset(std::shared_ptr<const Data> data) : data_(std::move(data)) {}

  std::shared_ptr<const Data> data_;
};

/// One tensor [samples, steps, ...] of the sequences, padded with zeros to the longest or to `steps`, and their
/// lengths.
std::vector<Tensor> pad_sequences(std::span<const Tensor> sequences, std::optional<Index> steps = {});
inline std::vector<Tensor> pad_sequences(std::initializer_list<Tensor> sequences, std::optional<Index> steps = {}) {
  return pad_sequences(std::span(sequences), steps);
}

/// The sample numbers of the two parts of `Dataset::split`. Each gets at least one.
std::pair<std::vector<Index>, std::vector<Index>> split_rows(Index samples, double held_out, std::uint64_t seed);

/// Copies these entries of the first axis.
Tensor select_rows(const Tensor& tensor, std::span<const Index> rows);
inline Tensor select_rows(const Tensor& tensor, std::initializer_list<Index> rows) {
  return select_rows(tensor, std::span(rows));
}

/// The sample numbers in each batch. The last batch may be short.
std::vector<std::vector<Index>> make_batches(Index samples, Index batch_size, const BatchOptions& options = {});

}  // namespace cotan
