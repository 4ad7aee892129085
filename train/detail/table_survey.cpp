#include <cotan/io/detail/dates.hpp>
#include <cotan/io/detail/text.hpp>
#include <cotan/train/detail/table_survey.hpp>
#include <set>
#include <unordered_set>

namespace cotan::detail {
namespace {

using Reading = TableColumn::Reading;

constexpr const char* small_letters = "abcdefghijklmnopqrstuvwxyz";

bool has_letters(std::string_view text) { return folded(text).find_first_of(small_letters) != std::string::npos; }
bool is_letters(std::string_view text) {
  return !text.empty() && folded(text).find_first_not_of(small_letters) == std::string::npos;
}

/// As in "id", "PassengerId", "customer_id", "Serial No." and "Unnamed: 0".
bool names_an_identifier(const std::string& name) {
  static const std::set<std::string> whole{"id",  "index",    "idx",       "no",         "no.",     "nr",        "#",
                                           "row", "rownames", "rownumber", "row number", "instant", "unnamed: 0"};
  const std::string plain = folded(name);
  const auto ends_in = [&](const char* end) { return plain.ends_with(end); };
  return whole.contains(plain) || name.ends_with("Id") || plain.starts_with("id_") || plain.starts_with("serial") ||
         (name.ends_with("ID") && name.find_first_of(small_letters) != std::string::npos) ||
         std::ranges::any_of(std::array{"_id", " id", "-id", ".id"}, ends_in);
}

class Examination {
 public:
  Examination(const Table& table, Index column, const ColumnRole& role, const EncoderOptions& options)
      : table_(table),
        column_(column),
        role_(role),
        options_(options),
        own_{.name = table.names()[column], .exact_unit = true, .missing = role.missing} {
    if (options.as_published || !role.missing.empty()) own_.reading = role.is_text ? Reading::text : Reading::lenient;
    for (Index row = 0; row < table.rows(); ++row) {
      if (!is_gap(cell(row))) rows_.push_back(row);
    }
  }

  Finding finding() const {
    if (role_.is_text) return found(Content::categories);
    if (!options_.as_published) return found(table_.has_numbers(column_) ? Content::numbers : Content::categories);
    if (rows_.empty() && !role_.is_target && distinct(1) <= 1)
      return found(Content::nothing_useful, "left out, since it is empty");
    const std::optional<Finding> numbers = as_numbers();
    const std::optional<Index> doubt = numbers && !role_.is_target ? std::nullopt : doubtful_gap(numbers.has_value());
    if (doubt && role_.is_target)
      fail(table_.place(*doubt, column_), ": '", cell(*doubt),
           "' could be a class. If so, declare the column text; if not, name it as missing");
    if (numbers) return *numbers;
    if (role_.is_target) return found(Content::categories);
    if (const std::optional<Finding> dates = as_dates()) return *dates;
    const Index most = std::min(options_.max_categories, std::max<Index>(std::ssize(rows_) / 2, few_values));
    const Index count = distinct(most);
    if (!role_.is_kept && (count > most || (count >= 10 && count >= table_.rows())))
      return found(Content::nothing_useful, "left out as an identifier or free text, since its values hardly repeat");
    const bool has_numbers = std::ranges::any_of(rows_, [&](Index row) { return is_number(cell(row)); });
    Finding result =
        found(Content::categories, has_numbers ? "read as categories, since it mixes numbers and text" : "");
    if (doubt) result.column.reading = Reading::text;
    return result;
  }

 private:
  std::string_view cell(Index row) const { return own_.cell(table_, row, column_); }

  Finding found(Content content, std::string remark = "") const { return {content, own_, std::move(remark)}; }

  /// A word for a missing cell that may be a value: NA beside EU and AS, or one as common in a target as a class.
  std::optional<Index> doubtful_gap(bool among_numbers) const {
    std::vector<Index> gaps;
    for (Index row = 0; row < table_.rows(); ++row) {
      if (among_numbers ? folded(cell(row)) == "none" : is_missing(cell(row)) && is_letters(cell(row)))
        gaps.push_back(row);
    }
    const auto is_no = [&](Index row) { return folded(cell(row)) == "no"; };
    const auto is_code = [&](Index row) { return cell(row).size() == 2 && is_letters(cell(row)) && !is_no(row); };
    const auto code = std::ranges::find_if(gaps, is_code);
    if (code != gaps.end() && std::ranges::any_of(rows_, is_code)) return *code;
    const bool are_common = role_.is_target && 5 * std::ssize(gaps) > table_.rows();
    return are_common && has_few_values() && std::ranges::none_of(rows_, is_no) ? std::optional(gaps[0]) : std::nullopt;
  }

  /// It stops counting past the limit.
  Index distinct(Index limit) const {
    std::unordered_set<std::string> seen;
    for (Index row = 0; row < table_.rows() && std::ssize(seen) <= limit; ++row) {
      if (!is_missing(cell(row))) seen.insert(folded(cell(row)));
    }
    return std::ssize(seen);
  }

  /// How many cells do not fit, unless they are more than one in ten.
  std::optional<Index> misfits(const auto& fits) const {
    Index count = 0;
    for (const Index row : rows_) {
      if (!fits(cell(row)) && 10 * ++count > std::ssize(rows_)) return std::nullopt;
    }
    return rows_.empty() ? std::nullopt : std::optional(count);
  }

  bool has_few_values() const { return distinct(few_values) <= Index{few_values}; }

  /// A few values, such as 2, 4 and "more", are categories. Among many, a misfit is a mistake.
  bool are_categories(Index strays) const {
    return strays > 0 && has_few_values() && (strays > 1 || rows_.size() < 2 * few_values);
  }

  std::optional<Finding> as_numbers() const {
    const std::span sample = std::span(rows_).first(std::min<std::size_t>(rows_.size(), 200));
    std::set<std::string> units, numbers;
    for (const Index row : sample) {
      units.insert(Amount(cell(row)).unit);
      numbers.insert(Amount(cell(row)).number);
    }
    Finding result = found(Content::numbers);
    TableColumn& own = result.column;
    const auto fits = [&](std::string_view text) { return own.takes(Amount(text)); };
    const auto fits_with = [&](const std::string& unit) {
      own.unit = unit;
      return std::ranges::count_if(sample, [&](Index row) { return fits(cell(row)); });
    };
    const Index fitting = units.empty() ? 0 : fits_with(std::ranges::max(units, {}, fits_with));
    const std::optional<Index> strays = misfits(fits);
    // Many numbers in a few units are amounts, whose units clash. House numbers and seats have more "units".
    const bool mixes_units = !strays && numbers.size() > few_values && 3 * fitting >= std::ssize(sample) &&
                             misfits([](std::string_view text) { return !Amount(text).number.empty(); });
    if (!mixes_units && (!strays || (has_letters(own.unit) && has_few_values()) || are_categories(*strays)))
      return std::nullopt;
    if (!role_.is_target && !role_.is_kept && identifies_rows())
      return found(Content::nothing_useful, "left out as an identifier");
    if (!own.unit.empty()) result.remark = "read as numbers, without the unit " + own.unit;
    return result;
  }

  bool identifies_rows() const {
    if (std::ranges::any_of(rows_,
                            [&](Index row) { return cell(row).find_first_not_of("0123456789") != std::string::npos; }))
      return false;
    if (table_.has_header()) {
      const Index many = std::min<Index>(few_values, table_.rows() - 1);
      return names_an_identifier(table_.names()[column_]) && distinct(many) > many;
    }
    const auto is_own_number = [&](Index row) { return cell(row) == std::to_string(row + 1); };
    return column_ == 0 && table_.names().size() > 2 && rows_.size() > few_values &&
           std::ranges::all_of(rows_, is_own_number);
  }

  std::optional<Finding> as_dates() const {
    const auto strays_if = [&](bool day_first) {
      return misfits([=](std::string_view text) { return parse_moment(text, day_first).has_value(); });
    };
    const auto by_month = strays_if(false);
    const auto by_day = strays_if(true);
    if (!by_month && !by_day) return std::nullopt;
    const auto differs = [&](Index row) {
      return parse_moment(cell(row), false).value_or(Moment{}).days !=
             parse_moment(cell(row), true).value_or(Moment{}).days;
    };
    const bool is_tie = by_month == by_day;
    const bool day_first = is_tie ? options_.day_first.value_or(false) : !by_month || (by_day && by_day < by_month);
    if (are_categories(day_first ? *by_day : *by_month)) return std::nullopt;
    if (const auto row = std::ranges::find_if(rows_, differs); is_tie && !options_.day_first && row != rows_.end())
      return found(Content::nothing_useful,
                   message("left out, since '", cell(*row), "' could have its day or its month first. Say which"));

    Finding result = found(Content::dates, "dates or times, read as numbers");
    result.column.reading = day_first ? Reading::dates_day_first : Reading::dates_month_first;
    result.column.periods = periods(day_first);
    return result;
  }

  /// The day, the week and the year, as far as the column goes round them.
  std::vector<double> periods(bool day_first) const {
    double first = std::numeric_limits<double>::infinity();
    double last = -first;
    bool has_time = false;
    for (const Index row : rows_) {
      const Moment moment = parse_moment(cell(row), day_first).value_or(Moment{});
      first = std::min(first, moment.days);
      last = std::max(last, moment.days);
      has_time = has_time || moment.has_time;
    }
    std::vector<double> all;
    for (const double period : {1.0, 7.0, 365.2425}) {
      if (period == 1 ? has_time : last - first > period) all.push_back(period);
    }
    return all;
  }

  const Table& table_;
  Index column_;
  const ColumnRole& role_;
  const EncoderOptions& options_;
  TableColumn own_;
  std::vector<Index> rows_;  // that are not gaps
};

}  // namespace

std::vector<ColumnRole> roles_in(const Table& table, const EncoderOptions& options) {
  std::vector<ColumnRole> roles(table.names().size());
  roles[table.find(options.target)].is_target = true;
  for (const std::string& name : options.ignore) roles[table.find(name)].is_ignored = true;
  for (const std::string& name : options.text) roles[table.find(name)].is_text = true;
  for (const std::string& name : options.keep) roles[table.find(name)].is_kept = true;
  for (const std::string& mark : options.missing) {
    const std::size_t sign = mark.rfind('=');
    for (ColumnRole& role :
         sign == std::string::npos ? std::span(roles) : std::span(&roles[table.find(mark.substr(0, sign))], 1))
      role.missing.push_back(mark.substr(sign + 1));
  }
  return roles;
}

Finding examine_column(const Table& table, Index column, const ColumnRole& role, const EncoderOptions& options) {
  return Examination(table, column, role, options).finding();
}

void refuse_disguised(const Table& table, Index column, const std::vector<std::string>& categories) {
  const auto has = [](std::string_view text, std::string_view part) {
    return text.find(part) != std::string_view::npos;
  };
  const auto has_digit = [](std::string_view text) {
    return text.find_first_of("0123456789") != std::string_view::npos;
  };
  const auto is_amount = [&](std::string_view text) {
    return has_digit(text) &&
           (text.starts_with('(') || std::ranges::any_of(std::array{"%", "$", "€", "£", "¥"},
                                                         [&](const char* sign) { return has(text, sign); }));
  };
  if (std::ranges::all_of(categories, is_amount) ||
      (categories.size() > few_values && std::ranges::all_of(categories, has_digit))) {
    fail(table.place(0, column), ": '", table.cell(0, column),
         "' is not a plain number. Remove its unit, ignore the column, or declare it text");
  }
  static const std::set<std::string> missing{"nan", "inf", "-inf", "infinity", "-infinity", "null", "#n/a"};
  if (std::ranges::none_of(categories, [](const std::string& text) { return missing.contains(folded(text)); })) return;
  Index row = 0;
  while (!missing.contains(folded(table.cell(row, column)))) ++row;
  fail(table.place(row, column), ": '", table.cell(row, column),
       "' marks a missing value. If it is a category, declare the column text");
}

}  // namespace cotan::detail
