// Cutting delimited text into records and fields.
#pragma once

#include <cotan/train/tables/csv.hpp>

namespace cotan::detail_ {

struct Record {
  /// Trimmed and unquoted. Empty ones at the end are left out, but `width` counts them.
  std::vector<std::string> fields;
  Index width = 0;
  /// Where it starts, counted from 1.
  Index line = 0;

  Index filled() const { return std::ssize(fields) - std::ranges::count(fields, ""); }
};

/// As a delimiter, any run of spaces and tabs. Those at the ends of a line set off nothing.
constexpr char runs_of_spaces = '\0';

/// RFC 4180, with any delimiter, any of the three line ends, and spaces round the quotes.
class Records {
 public:
  Records(std::string_view text, char delimiter, Index max_field_bytes)
      : rest_(text), delimiter_(delimiter), max_field_bytes_(max_field_bytes) {}

  /// Reads the next record that is not blank, if there is one.
  bool next(Record& record);
  /// The next 200 or so. An error ends them: reading the table reports it, if it is one.
  std::vector<Record> sample() const;

  char delimiter() const { return delimiter_; }

 private:
  bool delimits(char letter) const;
  void skip_run();
  std::string_view take_plain();
  std::string take_field(Index column);

  std::string_view rest_;
  char delimiter_;
  Index max_field_bytes_;
  Index line_ = 1;
};

/// Of tab, semicolon, bar, comma and perhaps runs of spaces, the one that gives the most of the first records one
/// width.
char find_delimiter(std::string_view text, Index max_field_bytes, bool may_be_spaces);

/// The width that most of them have, and how many fields most of them fill. A title above the header fills fewer.
Index usual_width(const std::vector<Record>& sample);
Index usual_fill(const std::vector<Record>& sample);

/// Moves `records` to the first row of data. If there is no header, it makes one of the numbers from 1, on line 0.
Record find_header(Records& records, const CsvOptions& options);

}  // namespace cotan::detail_
