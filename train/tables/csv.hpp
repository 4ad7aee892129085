// Tables in UTF-8 text, as people save them. docs/tables.md lists what is accepted. Whatever is ambiguous is an error
// that gives the line and the column, and never a guess.
#pragma once

#include <cotan/engine/shape.hpp>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace cotan {

namespace detail_ {
struct TableAccess;
}

/// The first three are found from the file unless they are given.
struct CsvOptions {
  std::optional<char> delimiter{};
  /// '.' or ','
  std::optional<char> decimal_mark{};
  /// The line that names the columns, counted from 1.
  std::optional<Index> header_line{};
  Index max_file_bytes = Index{1} << 31;
  Index max_field_bytes = Index{1} << 16;
  /// Without a header the columns are named 1, 2 and so on. With std::nullopt, the rows below the first decide.
  std::optional<bool> has_header = true;
  /// Whether the delimiter may be found to be runs of spaces and tabs.
  bool spaces_may_delimit = false;
  /// With this, rows that do not fit the header are left out and described here, rather than an error.
  std::vector<std::string>* broken_rows = nullptr;
};

/// Named columns of text, which can be read as numbers. Copies share the cells.
class Table {
 public:
  Index rows() const;
  /// A first column without a name, as pandas and R write for their row labels, is left out.
  const std::vector<std::string>& names() const;
  bool has_header() const;
  /// The column with this name, or else the one whose name differs only in letter case, spaces, '_', '-' and '#'.
  Index find(std::string_view name) const;

  /// Without quotes and surrounding spaces.
  std::string_view cell(Index row, Index column) const;
  /// As in "iris.csv: line 7, column 2 (width)", for messages.
  std::string place(Index row, Index column) const;

  /// Whether any cell of the column is a number.
  bool has_numbers(Index column) const;
  /// A cell that is not a finite number, such as an empty one, "nan" or "inf", is an error. Where a column's own cells
  /// leave its decimal mark open, as 1.250 does, the other columns decide.
  std::vector<double> numbers(Index column) const;

 private:
  friend Table read_csv(const std::filesystem::path& path, const CsvOptions& options);
  friend struct detail_::TableAccess;
  struct Data;
  explicit Table(std::shared_ptr<const Data> data);
  std::shared_ptr<const Data> data_;
  std::string marks_;       // the decimal marks that other columns imply, if only by how they group their digits
  std::string sure_marks_;  // those of them that stand before decimals
};

Table read_csv(const std::filesystem::path& path, const CsvOptions& options = {});

/// `text` as a field of a CSV file. What a spreadsheet would run as a formula gets an apostrophe in front.
std::string csv_field(std::string_view text);

}  // namespace cotan
