#include <cotan/io/csv.hpp>
#include <cotan/io/detail/file.hpp>
#include <cotan/io/detail/records.hpp>
#include <cotan/io/detail/text.hpp>
#include <locale>
#include <map>

namespace cotan {

using detail::parse_number;
using detail::Record;

namespace {

std::string read_text(const std::filesystem::path& path, Index limit) {
  detail::InputFile file(path);
  require(file.left() <= limit, "it has ", file.left(), " bytes, past the limit of ", limit);
  std::string text = file.read(file.left(), "the table");
  if (text.starts_with("\ufeff")) text.erase(0, 3);
  const auto* start = reinterpret_cast<const char8_t*>(text.data());
  std::mbstate_t state{};
  const std::size_t valid = std::use_facet<std::codecvt<char32_t, char8_t, std::mbstate_t>>(std::locale::classic())
                                .length(state, start, start + std::min(text.size(), text.find('\0')), text.size());
  require(valid == text.size(), "line ", 1 + std::count(start, start + valid, '\n'),
          " is not UTF-8 text: save the table as \"CSV UTF-8\"");
  return text;
}

std::string name_key(std::string_view name) {
  std::string key = detail::folded(name);
  std::erase_if(key, [](char letter) { return letter == ' ' || letter == '_' || letter == '-'; });
  return key;
}

Record find_header(detail::Records& records, std::optional<Index> given_line) {
  const Index fill = detail::usual_fill(records);
  Record header;
  for (bool first = true; records.next(header); first = false) {
    if (given_line) {
      if (header.line < *given_line) continue;
      require(header.line == *given_line, "no record starts on line ", *given_line, ", which was given as the header");
      return header;
    }
    if (std::ssize(header.fields) - std::count(header.fields.begin() + 1, header.fields.end(), "") < fill) continue;
    const Index numbers = std::ranges::count_if(header.fields, detail::is_number);
    require(numbers == 0 || (first && 2 * numbers < header.width), "line ", header.line,
            " holds numbers, and no line before it names all columns. Add a header, or say which line it is");
    return header;
  }
  fail("it has no header");
}

}  // namespace

struct Table::Data {
  Data(const std::filesystem::path& path, const CsvOptions& options)
      : source(path.string()), decimal_mark(options.decimal_mark) {
    require(!decimal_mark || decimal_mark == '.' || decimal_mark == ',', "the decimal mark must be a point or a comma");
    std::string text = read_text(path, options.max_file_bytes);
    std::optional<char> delimiter = options.delimiter;
    if (text.starts_with("sep=") && text.find_first_of("\r\n") == 5) {  // Excel's hint
      delimiter = delimiter.value_or(text[4]);
      text.erase(0, 5);
    }
    if (!delimiter) delimiter = detail::find_delimiter(text, options.max_field_bytes);
    detail::Records records(text, *delimiter, options.max_field_bytes);
    const Record header = find_header(records, options.header_line);
    take_names(header);
    for (Record record; records.next(record);) take_row(record, header);
    require(!lines.empty(), "it has no rows below its header on line ", header.line);
    commas_delimit = delimiter == ',';
    for (std::size_t column = 0; column < names.size() && !decimal_mark; ++column) clues.push_back(find_clue(column));
  }

  void take_names(const Record& header) {
    for (std::size_t i = 0; i < header.fields.size(); ++i) {
      const std::string& name = header.fields[i];
      if (name.empty()) continue;
      require(by_name.emplace(name, names.size()).second, "line ", header.line, ", column ", i + 1,
              ": a second column is named '", name, "'");
      by_key.emplace(name_key(name), names.size());
      names.push_back(name);
      positions.push_back(static_cast<Index>(i));
    }
  }

  void take_row(const Record& record, const Record& header) {
    require(record.width >= std::ssize(header.fields), "line ", record.line, ", column ", record.width + 1,
            ": the row ends here, but the header on line ", header.line, " has ", header.fields.size(), " columns");
    for (std::size_t i = 1; i < record.fields.size(); ++i) {
      require(record.fields[i].empty() || (i < header.fields.size() && !header.fields[i].empty()), "line ", record.line,
              ", column ", i + 1, ": the header on line ", header.line, " has no name for '", record.fields[i], "'");
    }
    for (const Index position : positions) {
      if (position < std::ssize(record.fields)) cells += record.fields[position];
      ends.push_back(cells.size());
    }
    lines.push_back(record.line);
  }

  std::string_view cell(std::size_t number) const {
    return std::string_view(cells).substr(ends[number], ends[number + 1] - ends[number]);
  }

  /// What a column's first number that can be read in one way only shows.
  struct Clue {
    std::optional<char> mark;
    bool has_decimals = false;  // or else it only groups its digits, as the address 10.200.100.250 seems to
  };

  Clue find_clue(std::size_t column) const {
    for (std::size_t number = column; number + 1 < ends.size(); number += names.size()) {
      if (cell(number).find_first_of(".,") == std::string_view::npos) continue;
      const bool by_point = parse_number(cell(number), '.').has_value();
      if (by_point == parse_number(cell(number), ',').has_value()) continue;
      const char mark = by_point ? '.' : ',';
      return {mark, cell(number).find(mark) != std::string_view::npos};
    }
    return {};
  }

  std::string source;
  std::optional<char> decimal_mark;  // if it was given
  bool commas_delimit = false;
  std::vector<Clue> clues;  // otherwise, one for each column
  std::vector<std::string> names;
  std::map<std::string, Index, std::less<>> by_name;
  std::multimap<std::string, Index> by_key;
  std::vector<Index> positions;  // of the named columns in the file
  std::vector<Index> lines;      // of the rows
  std::string cells;             // row by row, end to end
  std::vector<std::size_t> ends{0};
};

Table read_csv(const std::filesystem::path& path, const CsvOptions& options) {
  return Table(detail::about_file(path, [&] { return std::make_shared<const Table::Data>(path, options); }));
}

Table::Table(std::shared_ptr<const Data> data) : data_(std::move(data)) {
  for (const Data::Clue& clue : data_->clues) {
    if (clue.has_decimals && marks_.find(*clue.mark) == std::string::npos) marks_ += *clue.mark;
  }
  if (data_->commas_delimit && marks_ == ",") marks_ = ".,";  // a quoted "7,5" may well be a list
}

Table Table::with_numbers_in(std::span<const Index> columns) const {
  Table table = *this;
  table.marks_.clear();
  for (const Index column : columns) {
    cell(0, column);
    const std::optional<char> mark = data_->decimal_mark ? data_->decimal_mark : data_->clues[column].mark;
    if (mark && table.marks_.find(*mark) == std::string::npos) table.marks_ += *mark;
  }
  return table;
}

Index Table::rows() const { return std::ssize(data_->lines); }

const std::vector<std::string>& Table::names() const { return data_->names; }

Index Table::find(std::string_view name) const {
  if (const auto exact = data_->by_name.find(name); exact != data_->by_name.end()) return exact->second;
  const std::size_t matches = data_->by_key.count(name_key(name));
  if (matches == 1) return data_->by_key.find(name_key(name))->second;
  std::string known;
  for (const std::string& own : names()) known += (known.empty() ? "" : ", ") + own;
  fail(data_->source, ": ", matches == 0 ? "no column is" : "several columns could be", " named '", name,
       "'. There are: ", known);
}

std::string_view Table::cell(Index row, Index column) const {
  require(0 <= row && row < rows() && 0 <= column && column < std::ssize(names()), "row ", row, ", column ", column,
          " is outside the table");
  return data_->cell(row * names().size() + column);
}

std::string Table::place(Index row, Index column) const {
  cell(row, column);
  return message(data_->source, ": line ", data_->lines[row], ", column ", data_->positions[column] + 1, " (",
                 names()[column], ")");
}

bool Table::has_numbers(Index column) const {
  for (Index row = 0; row < rows(); ++row) {
    if (detail::is_number(cell(row, column))) return true;
  }
  return false;
}

std::vector<double> Table::numbers(Index column) const {
  cell(0, column);
  std::optional<char> known = data_->decimal_mark ? data_->decimal_mark : data_->clues[column].mark;
  if (!known && marks_.size() == 1) known = marks_[0];
  const char mark = known.value_or('.');
  const bool points_are_usual = marks_.empty() && data_->commas_delimit;
  std::vector<double> values(rows());
  for (Index row = 0; row < rows(); ++row) {
    const std::string_view text = cell(row, column);
    const std::optional<double> value = parse_number(text, mark);
    if (text.empty()) fail(place(row, column), ": the cell is empty");
    if (!value)
      fail(place(row, column), ": '", text, "' is not a finite number",
           detail::is_number(text) ? message(" with the decimal mark '", mark, "'") : "");
    const bool settled = known || (points_are_usual && text.find(',') == std::string_view::npos);
    if (!settled && value != parse_number(text, ','))
      fail(place(row, column), ": '", text,
           "' could have a decimal mark or a thousands separator. Say which decimal mark the file uses");
    values[row] = *value;
  }
  return values;
}

std::string csv_field(std::string_view text) {
  const bool formula = text.find_first_of("=+-@\t\r") == 0 && !parse_number(text, '.');
  if (!formula && text.find_first_of("\",;\t\r\n") == std::string_view::npos) return std::string(text);
  std::string field = formula ? "\"'" : "\"";
  for (const char letter : text) field.append(letter == '"' ? 2 : 1, letter);
  return field + '"';
}

}  // namespace cotan
