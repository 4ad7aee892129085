// How one column of a table becomes inputs.
#pragma once

#include <cotan/train/tables/csv.hpp>
#include <cotan/train/tables/text.hpp>

namespace cotan::detail_ {

/// What only the encoder asks of a table.
struct TableAccess {
  /// As `Table::numbers`, for texts that stand for the column's cells, and with NaN for an empty one. Other columns
  /// settle the decimal mark only if they have decimals, and never in a comma-separated file's numbers with points.
  static std::vector<double> numbers(const Table& table, Index column, std::span<const std::string> texts);
  /// The same table, in which only these columns can settle the decimal mark of another.
  static Table with_numbers_in(Table table, std::span<const Index> columns);
  /// Those rows alone, of which there must be one.
  static Table with_rows(Table table, std::span<const Index> rows);
};

/// A cell such as "$1,200", "(3.5)" or "18 km", taken apart. One without a number has neither part.
struct Amount {
  explicit Amount(std::string_view cell);

  std::string number, unit;
};

struct TableColumn {
  enum class Reading : std::uint8_t {
    strict,   ///< a missing cell is an error in training
    text,     ///< an empty cell is missing, and nothing else
    lenient,  ///< so are NA, null and the like
    dates_month_first,
    dates_day_first,
    dates,  ///< the training table did not show whether the day or the month comes first
  };

  std::string name;
  /// None for numbers and dates. The empty one is for missing cells.
  std::vector<std::string> categories{};
  /// Whether the categories are numbers, so that 1 and 1.0 are the same.
  bool numbered = false;
  /// Whether letter case and spacing tell them apart.
  bool cased = false;
  double mean = 0;
  double deviation = 1;
  Reading reading = Reading::strict;
  /// What stands beside its numbers, such as "$" or "km".
  std::string unit{};
  /// Whether a number without the unit is refused, unless it is 0 or the unit is a currency, and whether mW differs
  /// from MW. It is false in models that were stored before version 3.
  bool exact_unit = false;
  /// Whether the last input tells that the cell is missing.
  bool indicator = false;
  /// For dates, in days. Each gets a sine and a cosine.
  std::vector<double> periods{};
  /// The user's own marks for a missing cell.
  std::vector<std::string> missing{};

  bool holds_dates() const { return reading >= Reading::dates_month_first; }
  bool holds_numbers() const { return (categories.empty() || numbered) && !holds_dates(); }
  std::string key(const std::string& category) const { return cased ? category : folded(category); }
  /// Empty if it is one of those marks.
  std::string_view cell(const Table& table, Index row, Index column) const;
  Index width() const;
  /// Whether it is a number in the column's unit.
  bool takes(const Amount& amount) const;

  /// The numbers or the days, with NaN for a missing cell. In a strict column that is an error with `refuse_gaps`.
  std::vector<double> values(const Table& table, Index column, bool refuse_gaps = true) const;
  /// For each row, what tells its category from the others.
  std::vector<std::string> texts(const Table& table, Index column, bool refuse_gaps = true) const;

  /// The number of each row's category, or its standardized value, or NaN. What training did not prepare for is an
  /// error without `warnings`.
  std::vector<double> encode(const Table& table, Index column, std::vector<std::string>* warnings) const;
  /// Writes the inputs for one of those codes into `width` zeros.
  void expand(double code, float* inputs) const;
};

}  // namespace cotan::detail_
