// Turning a table into a network's inputs and targets, the same way in training and ever after. Numbers are
// standardized, and a text column becomes one input for each of its categories. Letter case and spacing do not tell
// categories apart.
#pragma once

#include <cotan/io/csv.hpp>
#include <cotan/io/safetensors.hpp>
#include <cotan/train/dataset.hpp>

namespace cotan {

enum class Task : std::uint8_t { classification, regression };

struct EncoderOptions {
  std::string target;
  /// Unless it is given, a target of text, or of whole numbers with at most 20 values, is classified.
  std::optional<Task> task{};
  std::vector<std::string> ignore{};
  /// Columns that hold categories, whatever they look like.
  std::vector<std::string> text{};
  Index max_categories = 1000;
};

class TableEncoder {
 public:
  /// Finds the categories in the whole table, but the means and deviations in the training rows alone.
  TableEncoder(const Table& table, std::span<const Index> training_rows, const EncoderOptions& options);
  /// From what `save` stored.
  explicit TableEncoder(const TensorFile& file);
  /// Adds itself to the file's metadata, so that one file holds the whole model.
  void save(TensorFile& file) const;

  Task task() const { return target_.categories.empty() ? Task::regression : Task::classification; }
  const std::string& target() const { return target_.name; }
  /// In the order of their labels, which is that of their first rows. There are none for a regression.
  const std::vector<std::string>& classes() const { return target_.categories; }
  /// The names of the columns that go in.
  std::vector<std::string> features() const;
  /// Categories that may be misspellings.
  const std::vector<std::string>& warnings() const { return warnings_; }

  /// f32[rows, width]. Columns are found by name, and others are left out. A new category is an error.
  Tensor inputs(const Table& table) const;
  /// With the i64[rows] labels, or the standardized f32[rows, 1] values.
  Dataset encode(const Table& table) const;
  /// A regression's prediction in the units of the table.
  double decode(double prediction) const { return prediction * target_.deviation + target_.mean; }

 private:
  struct Column {
    std::string name;
    std::vector<std::string> categories{};  // none for numbers
    /// Whether the categories are numbers, so that 1 and 1.0 are the same.
    bool numbered = false;
    double mean = 0;
    double deviation = 1;

    Index width() const { return std::max<Index>(std::ssize(categories), 1); }
    bool numeric() const { return categories.empty() || numbered; }
    void find_categories(const Table& table, Index limit, std::vector<std::string>& warnings);
    void standardize(const Table& table, std::span<const Index> rows);
    /// For each row, the number of its category or its standardized value.
    std::vector<double> encode(const Table& table) const;
  };

  /// The table, with no say in the decimal mark for the columns that are not read as numbers.
  Table used_part(const Table& table) const;

  std::vector<Column> features_;
  Column target_;
  std::vector<std::string> warnings_;
};

}  // namespace cotan
