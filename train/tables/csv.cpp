#include <cmath>
#include <cotan/io/detail/file.hpp>
#include <cotan/io/detail/list.hpp>
#include <cotan/train/tables/column.hpp>
#include <cotan/train/tables/problems.hpp>
#include <cotan/train/tables/records.hpp>
#include <locale>
#include <map>

namespace cotan {

using detail_::name_key;
using detail_::parse_number;
using detail_::Record;

namespace {

std::string read_text(const std::filesystem::path& path, Index limit) {
  detail_::InputFile file(path);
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

void add_mark(std::string& marks, char mark) {
  if (marks.find(mark) == std::string::npos) marks += mark;
}

/// Without a `known` mark, a text must mean the same with either. An empty one gives NaN.
std::vector<double> numbers_in(const Table& table, Index column, const auto& text_at, std::optional<char> known,
                               bool points_are_usual) {
  std::vector<double> values(table.rows(), std::nan(""));
  for (Index row = 0; row < table.rows(); ++row) {
    const std::string_view text = text_at(row);
    if (text.empty()) continue;
    const std::optional<char> mark = points_are_usual && text.find(',') == std::string_view::npos ? '.' : known;
    const std::optional<double> value = parse_number(text, mark.value_or('.'));
    if (!value)
      fail(table.place(row, column), ": '", table.cell(row, column), "' is not a finite number",
           detail_::is_number(text) ? message(" with the decimal mark '", mark.value_or('.'), "'") : "");
    if (!mark && value != parse_number(text, ','))
      fail(table.place(row, column), ": '", table.cell(row, column),
           "' could have a decimal mark or a thousands separator. Say which decimal mark the file uses");
    values[row] = *value;
  }
  return values;
}

}  // namespace

struct Table::Data {
  /// The decimal mark that a column's first unambiguous number implies, or else the one that was given.
  struct DecimalClue {
    std::optional<char> mark;
    bool has_decimals = false;  // or else it only groups its digits, as the address 10.200.100.250 seems to
  };

  DecimalClue find_clue(const auto& text_at) const {
    for (Index row = 0; row < std::ssize(lines) && !decimal_mark; ++row) {
      const std::string_view text = text_at(row);
      if (text.find_first_of(".,") == std::string_view::npos) continue;
      const char mark = parse_number(text, '.') ? '.' : ',';
      if ((mark == '.') != parse_number(text, ',').has_value())
        return {mark, text.find(mark) != std::string_view::npos};
    }
    return {decimal_mark};
  }

  Data(const std::filesystem::path& path, const CsvOptions& options)
      : source(path.string()), decimal_mark(options.decimal_mark) {
    require(!decimal_mark || decimal_mark == '.' || decimal_mark == ',', "the decimal mark must be a point or a comma");
    std::string text = read_text(path, options.max_file_bytes);
    std::optional<char> delimiter = options.delimiter;
    if (text.starts_with("sep=") && text.find_first_of("\r\n") == 5) {  // Excel's hint
      delimiter = delimiter.value_or(text[4]);
      text.erase(0, 5);
    }
    if (!delimiter) delimiter = detail_::find_delimiter(text, options.max_field_bytes, options.spaces_may_delimit);
    detail_::Records records(text, *delimiter, options.max_field_bytes);
    const Record header = detail_::find_header(records, options);
    has_header = header.line > 0;
    take_names(header);
    detail_::Problems broken;
    try {
      for (Record record; records.next(record);) broken.note([&] { take_row(record, header); });
    } catch (const Error& error) {  // after an open quote, no record can be told from the next
      broken.add(error.what());
      broken.raise();
    }
    if (options.broken_rows == nullptr || lines.empty()) broken.raise();
    for (const std::string& problem : broken.list()) options.broken_rows->push_back(source + ": " + problem);
    require(!lines.empty(), "it has no rows below its header on line ", header.line);
    commas_delimit = delimiter == ',';
    for (std::size_t column = 0; column < names.size(); ++column)
      clues.push_back(find_clue([&](Index row) { return cell(row * names.size() + column); }));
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

  /// The header comes again where files were joined. It takes two names and a real word to rule out chance.
  bool repeats_header(const Record& record, const Record& header) const {
    const auto is_name = [&](const std::string& field) { return field.empty() || by_key.contains(name_key(field)); };
    const auto is_word = [](const std::string& field) { return field.size() > 1 && !detail_::is_number(field); };
    if (names.size() < 2 || !std::ranges::all_of(record.fields, is_name) ||
        std::ranges::none_of(record.fields, is_word) ||
        !std::ranges::is_permutation(record.fields, header.fields, {}, name_key, name_key))
      return false;
    require(std::ranges::equal(record.fields, header.fields, {}, name_key, name_key), "line ", record.line,
            " is the header again, in another order. Give the rows below it the order of line ", header.line);
    return true;
  }

  void take_row(const Record& record, const Record& header) {
    if (repeats_header(record, header)) return;
    const auto model = [&] { return has_header ? message("the header on line ", header.line) : "the usual row"; };
    if (record.width < std::ssize(header.fields))
      fail("line ", record.line, ", column ", record.width + 1, ": the row ends here, but ", model(), " has ",
           header.fields.size(), " columns");
    for (std::size_t i = 1; i < record.fields.size(); ++i) {
      if (!record.fields[i].empty() && (i >= header.fields.size() || header.fields[i].empty()))
        fail("line ", record.line, ", column ", i + 1, ": ", model(), " has no ", has_header ? "name" : "place",
             " for '", record.fields[i], "'");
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

  std::string source;
  std::optional<char> decimal_mark;  // if it was given
  bool has_header = true;
  bool commas_delimit = false;
  std::vector<DecimalClue> clues;  // one for each column
  std::vector<std::string> names;
  std::map<std::string, Index, std::less<>> by_name;
  std::multimap<std::string, Index> by_key;
  std::vector<Index> positions;  // of the named columns in the file
  std::vector<Index> lines;      // of the rows
  std::string cells;             // row by row, end to end
  std::vector<std::size_t> ends{0};
};

Table read_csv(const std::filesystem::path& path, const CsvOptions& options) {
  return Table(detail_::about_file(path, [&] { return std::make_shared<const Table::Data>(path, options); }));
}

Table::Table(std::shared_ptr<const Data> data) : data_(std::move(data)) {
  for (const Data::DecimalClue& clue : data_->clues) {
    if (clue.has_decimals) add_mark(sure_marks_, *clue.mark);
  }
  marks_ = data_->commas_delimit && sure_marks_ == "," ? ".," : sure_marks_;  // a quoted "7,5" may well be a list
}

bool Table::has_header() const { return data_->has_header; }

Index Table::rows() const { return std::ssize(data_->lines); }

const std::vector<std::string>& Table::names() const { return data_->names; }

Index Table::find(std::string_view name) const {
  if (const auto exact = data_->by_name.find(name); exact != data_->by_name.end()) return exact->second;
  const std::size_t matches = data_->by_key.count(name_key(name));
  if (matches == 1) return data_->by_key.find(name_key(name))->second;
  fail(data_->source, ": ", matches == 0 ? "no column is" : "several columns could be", " named '", name,
       "'. There are: ", detail_::join_list(names()));
}

std::string_view Table::cell(Index row, Index column) const {
  require(0 <= row && row < rows() && 0 <= column && column < std::ssize(names()), "row ", row, ", column ", column,
          " is outside the table");
  return data_->cell(row * names().size() + column);
}

std::string Table::place(Index row, Index column) const {
  cell(row, column);
  return message(data_->source, ": line ", data_->lines[row], ", column ", data_->positions[column] + 1,
                 has_header() ? " (" + names()[column] + ")" : "");
}

bool Table::has_numbers(Index column) const {
  for (Index row = 0; row < rows(); ++row) {
    if (detail_::is_number(cell(row, column))) return true;
  }
  return false;
}

std::vector<double> Table::numbers(Index column) const {
  for (Index row = 0; row < rows(); ++row) {
    if (cell(row, column).empty()) fail(place(row, column), ": the cell is empty");
  }
  const std::optional<char> own = data_->clues[column].mark;
  const auto text_at = [&](Index row) { return cell(row, column); };
  return numbers_in(*this, column, text_at, !own && marks_.size() == 1 ? marks_[0] : own,
                    !own && marks_.empty() && data_->commas_delimit);
}

std::vector<double> detail_::TableAccess::numbers(const Table& table, Index column,
                                                  std::span<const std::string> texts) {
  const auto text_at = [&](Index row) { return std::string_view(texts[row]); };
  const std::optional<char> own = table.data_->find_clue(text_at).mark;
  return numbers_in(table, column, text_at, !own && table.sure_marks_.size() == 1 ? table.sure_marks_[0] : own,
                    !own && table.data_->commas_delimit);
}

Table detail_::TableAccess::with_numbers_in(Table table, std::span<const Index> columns) {
  table.marks_ = table.sure_marks_ = "";
  for (const Index column : columns) {
    require(0 <= column && column < std::ssize(table.names()), "column ", column, " is outside the table");
    const Table::Data::DecimalClue clue = table.data_->clues[column];
    if (clue.mark) add_mark(table.marks_, *clue.mark);
    if (clue.has_decimals) add_mark(table.sure_marks_, *clue.mark);
  }
  return table;
}

Table detail_::TableAccess::with_rows(Table table, std::span<const Index> rows) {
  auto part = std::make_shared<Table::Data>(*table.data_);
  part->cells.clear();
  part->ends = {0};
  part->lines.clear();
  for (const Index row : rows) {
    for (Index column = 0; column < std::ssize(table.names()); ++column)
      part->ends.push_back((part->cells += table.cell(row, column)).size());
    part->lines.push_back(table.data_->lines.at(row));
  }
  table.data_ = std::move(part);
  return table;
}

}  // namespace cotan
