#include <cotan/engine/error.hpp>
#include <cotan/train/tables/records.hpp>
#include <cotan/train/tables/text.hpp>
#include <functional>
#include <map>

namespace cotan::detail_ {
namespace {

/// The commonest `measure` above 1, the larger of a tie, and how many records have it.
template <class Measure>
std::pair<Index, Index> commonest(const std::vector<Record>& sample, const Measure& measure) {
  std::map<Index, Index> counts{{0, 0}};
  for (const Record& record : sample) {
    if (const Index value = std::invoke(measure, record); value > 1) ++counts[value];
  }
  return *std::ranges::max_element(counts, {}, [](const auto& entry) { return std::pair(entry.second, entry.first); });
}

/// As "1,5 2,5" has when it is cut at its commas.
bool has_several_numbers(const std::string& field) {
  std::istringstream words(field);
  bool after_number = false;
  for (std::string word; words >> word; after_number = is_number(word)) {
    if (after_number && is_number(word)) return !is_number(field);
  }
  return false;
}

}  // namespace

bool Records::delimits(char letter) const {
  return delimiter_ == runs_of_spaces ? letter == ' ' || letter == '\t' : letter == delimiter_;
}

void Records::skip_run() {
  while (delimiter_ == runs_of_spaces && !rest_.empty() && delimits(rest_[0])) rest_.remove_prefix(1);
}

std::string_view Records::take_plain() {
  const auto* end =
      std::ranges::find_if(rest_, [&](char letter) { return delimits(letter) || letter == '\n' || letter == '\r'; });
  const std::string_view text(rest_.begin(), end);
  rest_.remove_prefix(text.size());
  return trimmed(text);
}

std::string Records::take_field(Index column) {
  const Index first_line = line_;
  const auto require_here = [&](bool condition, const auto&... parts) {
    require(condition, "line ", first_line, ", column ", column, ": ", parts...);
  };
  const auto require_short = [&](std::size_t bytes) {
    require_here(static_cast<Index>(bytes) <= max_field_bytes_, "the field is longer than the limit of ",
                 max_field_bytes_, " bytes");
  };
  const std::size_t opening = delimiter_ == ' ' ? 0 : rest_.find_first_not_of(' ');
  if (opening >= rest_.size() || rest_[opening] != '"') {
    const std::string_view text = take_plain();
    require_short(text.size());
    return std::string(text);
  }
  std::string field;
  rest_.remove_prefix(opening);
  while (rest_.starts_with('"')) {  // a doubled quote ends one piece and starts the next
    const std::size_t closing = rest_.find('"', 1);
    require_here(closing != std::string_view::npos, "the quote is never closed");
    require_short(field.size() + closing - 1);
    field += rest_.substr(1, closing - (rest_.substr(closing).starts_with("\"\"") ? 0 : 1));
    rest_.remove_prefix(closing + 1);
  }
  line_ += std::ranges::count(field, '\n');
  require_here(take_plain().empty(), "there is text after the closing quote");
  return std::string(trimmed(field));
}

bool Records::next(Record& record) {
  constexpr Index most_columns = 1 << 20;
  for (record.fields.clear(); record.fields.empty() && !rest_.empty(); ++line_) {
    if (rest_.starts_with("\ufeff")) rest_.remove_prefix(3);  // where files were joined
    record.line = line_;
    record.width = 0;
    skip_run();
    for (bool more = true; more;) {
      require(++record.width <= most_columns, "line ", line_, " has more than ", most_columns, " columns");
      if (std::string field = take_field(record.width); !field.empty()) {
        record.fields.resize(record.width - 1);
        record.fields.push_back(std::move(field));
      }
      skip_run();
      more = !rest_.empty() && rest_[0] != '\n' && rest_[0] != '\r';
      if (more && delimiter_ == runs_of_spaces) continue;
      rest_.remove_prefix(rest_.starts_with("\r\n") ? 2 : std::min<std::size_t>(rest_.size(), 1));
    }
  }
  return !record.fields.empty();
}

std::vector<Record> Records::sample() const {
  constexpr std::size_t enough = 200;
  std::vector<Record> found;
  Records rest = *this;
  try {
    for (Record record; found.size() < enough && rest.next(record);) found.push_back(record);
  } catch (const Error&) {  // the records so far must do
  }
  return found;
}

char find_delimiter(std::string_view text, Index max_field_bytes, bool may_be_spaces) {
  const auto sample = [&](char delimiter) { return Records(text, delimiter, max_field_bytes).sample(); };
  // Decimal commas can give every row one width too, but not the header, and they lose a tie.
  const auto agreeing = [&](char delimiter) {
    const Index count = commonest(sample(delimiter), &Record::width).second;
    return count == 0 && delimiter != ',' ? -1 : count;
  };
  const char best = std::ranges::max({'\t', ';', '|', ','}, {}, agreeing);
  if (!may_be_spaces) return best;

  // Spaces are in ordinary cells too, so they win only where the best of the others does badly.
  const Index by_best = agreeing(best);
  const Index by_spaces = agreeing(runs_of_spaces);
  const std::vector<Record> records = sample(best);
  const auto is_uncut = [](const Record& record) { return std::ranges::any_of(record.fields, has_several_numbers); };
  const bool does_badly = 2 * by_best < by_spaces || (best == '\t' && by_best < by_spaces) ||
                          2 * std::ranges::count_if(records, is_uncut) > std::ssize(records);
  return does_badly && by_spaces >= by_best && 2 * by_spaces > std::ssize(records) ? runs_of_spaces : best;
}

Index usual_width(const std::vector<Record>& sample) {
  return std::max<Index>(commonest(sample, &Record::width).first, 1);
}
Index usual_fill(const std::vector<Record>& sample) { return commonest(sample, &Record::filled).first; }

}  // namespace cotan::detail_
