// Finding where a table starts, and whether it starts with the names of its columns.
#include <cmath>
#include <cotan/engine/error.hpp>
#include <cotan/train/tables/dates.hpp>
#include <cotan/train/tables/records.hpp>
#include <cotan/train/tables/text.hpp>
#include <functional>
#include <set>

namespace cotan::detail_ {
namespace {

bool is_quantity(std::string_view text) {
  return is_number(text) || parse_timestamp(text, false) || parse_timestamp(text, true);
}

/// Evidence on whether a record is a header, from how its cells compare with those below them.
struct HeaderEvidence {
  HeaderEvidence(const Record& record, std::span<const Record> below) {
    const bool may_repeat = std::ranges::none_of(record.fields, is_quantity);  // as a header does in joined files
    for (std::size_t column = 0; column < record.fields.size(); ++column) {
      std::vector<std::string_view> others;
      for (const Record& other : below) {
        if (column < other.fields.size() && !is_gap(other.fields[column]) &&
            !(may_repeat && other.fields == record.fields))
          others.push_back(other.fields[column]);
      }
      if (!is_gap(record.fields[column])) compare(record.fields[column], others);
    }
  }

  void compare(const std::string& cell, const std::vector<std::string_view>& others) {
    const bool over_quantities = 10 * std::ranges::count_if(others, is_quantity) >= 9 * std::ssize(others);
    const bool recurs = std::ranges::count(others, cell) > 0;
    if (over_quantities && is_quantity(cell)) {
      ++quantities;
      if (const auto number = parse_number(cell, '.')) place(*number, others);
    } else if (recurs) {
      ++familiar;
    } else if (over_quantities && !others.empty()) {
      ++names;
    } else if (!others.empty() && 4 * std::set(others.begin(), others.end()).size() <= others.size()) {
      ++strange;
    }
  }

  void place(double number, const std::vector<std::string_view>& others) {
    const auto all_have = [&](auto order) {
      return std::ranges::all_of(
          others, [&](std::string_view text) { return order(parse_number(text, '.').value_or(number), number); });
    };
    outliers += others.size() >= 5 && (all_have(std::less()) || all_have(std::greater())) ? 1 : 0;
    numbers.push_back(number);
  }

  /// Whether the numbers rise from left to right as names might: years, wavelengths, or the columns' own numbers.
  bool counts_columns() const {
    const auto all_steps = [&](auto fits) {
      return std::ranges::adjacent_find(numbers, std::not_fn(fits)) == numbers.end();
    };
    return numbers.size() >= 2 && all_steps(std::less()) &&
           (2 * outliers > std::ssize(numbers) ||
            (numbers.size() >= 3 && all_steps([](double a, double b) { return b == a + 1; })));
  }

  /// Nothing if it could be either.
  std::optional<bool> is_header() const {
    if (names > 0) return familiar == 0 || names > familiar ? std::optional(true) : std::nullopt;
    if (quantities == 0 && strange >= familiar)
      return strange > familiar || familiar == 0 ? std::optional(true) : std::nullopt;
    return counts_columns() || strange > familiar ? std::nullopt : std::optional(false);
  }

  Index names = 0;       // text above numbers or dates
  Index quantities = 0;  // numbers or dates above other numbers or dates
  Index familiar = 0;    // text that occurs again in its column
  Index strange = 0;     // text that does not, in a column whose values repeat
  Index outliers = 0;    // numbers outside their columns' ranges
  std::vector<double> numbers;
};

Record numbered_header(Index width) {
  Record header{{}, width, 0};
  while (std::ssize(header.fields) < width) header.fields.push_back(message(header.fields.size() + 1));
  return header;
}

Record record_on(Records& records, Index line) {
  Record record;
  while (records.next(record) && record.line < line) {
  }
  require(!record.fields.empty(), "it has no header");
  require(record.line == line, "no record starts on line ", line, ", which was given as the header");
  return record;
}

/// The number of the first record that is no title. One with gaps counts if it looks like data.
std::size_t first_of_table(const std::vector<Record>& sample, bool by_spaces) {
  const Index fill = usual_fill(sample);
  const Index width = usual_width(sample);
  for (std::size_t i = 0; i < sample.size(); ++i) {
    const Record& record = sample[i];
    if (by_spaces && record.width - (record.fields[0] == "#" ? 1 : 0) != width) continue;
    if (record.filled() + (record.fields[0].empty() ? 1 : 0) >= fill) return i;
    if (record.width != width || record.filled() < 2) continue;
    const HeaderEvidence evidence(record, std::span(sample).subspan(i + 1));
    if (evidence.names + evidence.strange == 0 && evidence.quantities + evidence.familiar >= 2) return i;
  }
  fail("it has no rows");
}

}  // namespace

Record find_header(Records& records, const CsvOptions& options) {
  require(!options.header_line || options.has_header != false,
          "it cannot both have a header on some line and have none");
  if (options.header_line) return record_on(records, *options.header_line);

  const std::vector<Record> sample = records.sample();
  if (sample.empty()) return record_on(records, 1);  // which says why
  const Index width = usual_width(sample);
  const bool by_spaces = records.delimiter() == runs_of_spaces;
  const std::size_t first = first_of_table(sample, by_spaces);
  Record header = sample[first];
  if (by_spaces && header.fields[0] == "#") header.fields.erase(header.fields.begin());  // as NumPy writes a header
  const std::optional<bool> seems = HeaderEvidence(header, std::span(sample).subspan(first + 1)).is_header();
  const Index numbers = std::ranges::count_if(header.fields, is_number);
  const bool may_be = numbers == 0 || (first == 0 && 2 * numbers < width && seems != false);
  const std::optional<bool> is_header = options.has_header ? *options.has_header && may_be : seems;
  require(is_header.has_value(), "line ", header.line,
          " could name the columns, or be the first row of data. Say whether the file has a header");
  if (*is_header) {
    record_on(records, header.line);
    return header;
  }
  Record above = first > 0 ? record_on(records, sample[first - 1].line) : Record();
  if (options.has_header != false && seems == false && width > 2 && above.width == width - 1 &&
      above.filled() == above.width) {
    above.fields.insert(above.fields.begin(), "");  // R gives its row labels no field in the header
    return above;
  }
  require(options.has_header != true, "line ", header.line,
          " holds numbers, and no line before it names all columns. Add a header, or say which line it is");
  return numbered_header(width);
}

}  // namespace cotan::detail_
