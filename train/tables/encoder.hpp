// Turning a table into a network's inputs and targets, the same way in training and ever after. Numbers are
// standardized, and a text column becomes one input for each of its categories. docs/tables.md has the rules.
#pragma once

#include <cotan/io/safetensors.hpp>
#include <cotan/train/dataset.hpp>
#include <cotan/train/tables/csv.hpp>

namespace cotan {

enum class Task : std::uint8_t { classification, regression };

struct EncoderOptions {
  std::string target;
  /// Unless it is given, a target of text, or of whole numbers with at most 20 values, is classified.
  std::optional<Task> task{};
  std::vector<std::string> ignore{};
  /// Columns that hold categories, whatever they look like, exactly as they are spelled.
  std::vector<std::string> text{};
  Index max_categories = 1000;
  /// Takes a table as people publish them: missing cells are filled, dates and amounts become numbers, and identifiers
  /// and free text are left out. Otherwise each of those is an error.
  bool as_published = false;
  /// With that, columns that stay even if they look like identifiers.
  std::vector<std::string> keep{};
  /// And the meaning of 3/5/2024, in a column where no date settles it. Such a column is left out otherwise.
  std::optional<bool> day_first{};
  /// More marks for a missing cell: "-999" for all columns, or "glucose=0" for one.
  std::vector<std::string> missing{};
};

/// The rows whose target is not missing. If that is in doubt it keeps them all, and the encoder says why.
Table rows_with_target(const Table& table, const EncoderOptions& options);

class TableEncoder {
 public:
  /// Finds the categories in the whole table, but the means and deviations in the training rows alone. One error
  /// lists the problems of all columns.
  TableEncoder(const Table& table, std::span<const Index> training_rows, const EncoderOptions& options);
  /// From what `save` stored.
  explicit TableEncoder(const TensorFile& file);
  /// Adds itself to the file's metadata, so that one file holds the whole model.
  void save(TensorFile& file) const;

  Task task() const { return classes().empty() ? Task::regression : Task::classification; }
  const std::string& target() const;
  /// In the order of their labels, which is that of their first rows. There are none for a regression.
  const std::vector<std::string>& classes() const;
  /// The names of the columns that go in.
  std::vector<std::string> features() const;
  /// Categories that may be misspellings, and numbers that may mark missing cells.
  const std::vector<std::string>& warnings() const;
  /// What was done with each odd column.
  const std::vector<std::string>& notes() const;
  /// Whether the training table had one.
  bool had_header() const;

  /// f32[rows, width]. Columns are found by name, and others are left out. Without a header they are found by place,
  /// with or without the target's. A new category is an error, and so is a missing cell in a column that had none.
  Tensor inputs(const Table& table) const;
  /// The same, but those two add a warning, and count as no category and as the mean.
  Tensor inputs(const Table& table, std::vector<std::string>& warnings) const;
  /// With the i64[rows] labels, or the standardized f32[rows, 1] values. The set stores one number a cell, and makes
  /// the inputs only of the samples that are asked for them, such as a batch.
  Dataset encode(const Table& table) const;
  /// Likewise for a table to predict on, with warnings as above and with zeros for targets.
  Dataset samples(const Table& table, std::vector<std::string>& warnings) const;
  /// A regression's prediction in the units of the table.
  double decode(double prediction) const;

 private:
  struct Data;
  std::shared_ptr<const Data> data_;
};

}  // namespace cotan
