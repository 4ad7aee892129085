#include <cotan/io/detail/dates.hpp>
#include <cotan/io/detail/text.hpp>
#include <cotan/train/detail/table_survey.hpp>
#include <set>
#include <unordered_set>

namespace cotan::detail {
namespace {

using Reading = TableColumn::Reading;

constexpr std::array totals{"total", "total:", "totals", "grandtotal", "sum"};
constexpr const char* small_letters = "abcdefghijklmnopqrstuvwxyz";

bool has_letters(std::string_view text) { return folded(text).find_first_of(small_letters) != std::string::npos; }
bool is_letters(std::string_view text) { return folded(text).find_first_not_of(small_letters) == std::string::npos; }
bool is_digits(std::string_view text) { return text.find_first_not_of("0123456789") == std::string_view::npos; }

/// Whether the name ends in one of the words, as "PassengerId", "customer_id" and "Serial No." do.
bool ends_in(std::string_view name, std::initializer_list<std::string_view> words) {
  if (name.ends_with('.')) name.remove_suffix(1);
  std::size_t start = name.find_last_of(" _-.") + 1;
  for (std::size_t i = start + 1; i < name.size(); ++i) start = is_hump(name[i - 1], name[i]) ? i : start;
  return std::ranges::count(words, folded(name.substr(start))) > 0;
}

struct Examination {
  const Table& table;
  Index column;
  const ColumnRole& role;
  const EncoderOptions& options;
  TableColumn own{.name = table.names()[column], .exact_unit = true, .missing = role.missing};
  std::vector<std::string_view> cells{};     // that are not gaps
  std::unordered_set<std::string> values{};  // until there are too many for categories

  Finding finding() {
    if (options.as_published || !role.missing.empty()) own.reading = role.is_text ? Reading::text : Reading::lenient;
    if (role.is_text) return {Content::categories, own};
    for (Index row = 0; row < table.rows(); ++row) {
      if (!is_gap(cell(row))) cells.push_back(cell(row));
      if (!is_missing(cell(row)) && std::ssize(values) <= std::max(options.max_categories, few_values))
        values.insert(folded(cell(row)));
    }
    if (column == 0 && cells.size() > 2 && std::ranges::count(totals, name_key(cell(table.rows() - 1))) > 0 &&
        std::ranges::count(cells, cells.back()) == 1)
      fail(table.place(table.rows() - 1, 0),
           ": this looks like a row of totals. Remove it, or declare the column text");
    const bool codes = !(role.is_target && options.task == Task::regression) && holds_codes();
    if (!options.as_published)
      return {!codes && table.has_numbers(column) ? Content::numbers : Content::categories, own};
    if (cells.empty() && !role.is_target && values.size() <= 1) return left_out("it is empty");
    const bool numeric = !codes && holds_numbers();
    const std::optional<Index> doubt = numeric && !role.is_target ? std::nullopt : doubtful_gap(numeric);
    if (doubt && role.is_target)
      fail(table.place(*doubt, column), ": '", cell(*doubt),
           "' could be a class. If so, declare the column text; if not, name it as missing");
    if (may_go() && identifies_rows()) return left_out("it identifies the rows");
    if (numeric)
      return {Content::numbers, own, own.unit.empty() ? "" : "read as numbers, without the unit " + own.unit};
    own.unit = "";
    if (const std::optional<Finding> dates = role.is_target ? std::nullopt : as_dates()) return *dates;
    const Index count = std::ssize(values);
    const Index most = std::min(options.max_categories, std::max(std::ssize(cells) / 2, few_values));
    if (may_go() && (count > most || (count >= 10 && count >= table.rows())))
      return left_out("its values hardly repeat, as identifiers and free text do");
    if (doubt) own.reading = Reading::text;
    return {Content::categories, own,
            std::ranges::any_of(cells, is_number) ? "read as categories: codes, or numbers and text" : ""};
  }

  std::string_view cell(Index row) const { return own.cell(table, row, column); }
  bool has_few_values() const { return std::ssize(values) <= few_values; }
  bool may_go() const { return !role.is_target && !role.is_kept; }
  Finding left_out(const std::string& why) const { return {Content::nothing_useful, own, "left out, since " + why}; }

  /// How many cells do not fit, unless the column is of another kind: they are more than one in ten, or its values are
  /// few, as 2, 4 and "more" are.
  std::optional<Index> strays(const auto& fits) const {
    const Index most = has_few_values() ? Index{std::ssize(cells) >= 2 * few_values} : std::ssize(cells) / 10;
    Index count = 0;
    for (const std::string_view text : cells) {
      if (!fits(text) && ++count > most) return std::nullopt;
    }
    return cells.empty() ? std::nullopt : std::optional(count);
  }

  /// A word for a missing cell that may be a value: NA beside EU and AS, or one as common in a target as a class.
  std::optional<Index> doubtful_gap(bool numeric) const {
    const auto is_code = [](std::string_view text) {
      return text.size() == 2 && is_letters(text) && folded(text) != "no";
    };
    const bool has_codes = std::ranges::any_of(cells, is_code);
    Index count = 0;
    for (Index row = 0; row < table.rows(); ++row) {
      if (numeric ? folded(cell(row)) != "none" : !is_missing(cell(row)) || cell(row).empty() || !is_letters(cell(row)))
        continue;
      const bool is_common = role.is_target && has_few_values() && !values.contains("no") && 5 * ++count > table.rows();
      if (is_common || (has_codes && is_code(cell(row)))) return row;
    }
    return std::nullopt;
  }

  /// It also gives the column the unit that fits the most cells.
  bool holds_numbers() {
    const std::span sample = std::span(cells).first(std::min<std::size_t>(cells.size(), 200));
    std::set<std::string> units{""}, numbers;
    for (const std::string_view text : sample) {
      units.insert(Amount(text).unit);
      numbers.insert(Amount(text).number);
    }
    const auto fits = [&](std::string_view text) { return own.takes(Amount(text)); };
    const auto fitting = [&](const std::string& unit) { return own.unit = unit, std::ranges::count_if(sample, fits); };
    if (3 * fitting(std::ranges::max(units, {}, fitting)) < std::ssize(sample)) return false;  // as with seats
    if (strays(fits)) return !has_letters(own.unit) || !has_few_values();
    // Many numbers in a few units are still amounts, and reading them reports the clash.
    return std::ssize(numbers) > few_values &&
           strays([](std::string_view text) { return !Amount(text).number.empty(); });
  }

  /// Of names, only "id" is believed. The others need values that agree, since NO may be a gas and an index a price.
  bool identifies_rows() const {
    if (cells.empty() || !std::ranges::all_of(cells, is_digits) ||
        std::ssize(values) <= std::min(few_values, table.rows() - 1))
      return false;
    if (ends_in(own.name, {"id"}) || folded(own.name).starts_with("id_")) return true;
    const std::string key = name_key(own.name);
    std::set<double> numbers;
    for (const std::string_view text : cells) numbers.insert(parse_number(text, '.').value_or(0));
    const double range = *numbers.rbegin() - *numbers.begin();  // rows without a target leave holes in it
    const bool counts_rows =
        10 * numbers.size() > 9 * cells.size() && range < 1.9 * static_cast<double>(numbers.size());
    if (ends_in(own.name, {"no", "nr", "#", "index", "idx", "row"}) || key.starts_with("serial") || key == "unnamed:0")
      return counts_rows || numbers.size() == cells.size();
    const bool leads = column == 0 && table.names().size() > 2 && *numbers.begin() < 10 && !has_few_values() &&
                       !ends_in(own.name, {"x", "t", "time", "step", "hour", "day", "week", "month", "year"});
    return counts_rows && (leads || ends_in(own.name, {"number", "num", "key", "code"}));
  }

  /// Digits that are no amounts: postcodes, and others of one length that may start with a zero.
  bool holds_codes() const {
    const auto padded =
        std::ranges::find_if(cells, [](auto text) { return text.size() > 2 && text[0] == '0' && is_digits(text); });
    return std::ranges::count(std::array{"zip", "zipcode", "postcode", "postalcode"}, name_key(own.name)) > 0 ||
           (padded != cells.end() && strays([&](std::string_view text) { return text.size() == padded->size(); }));
  }

  std::optional<Finding> as_dates() {
    const auto by_month = strays([](std::string_view text) { return parse_moment(text, false).has_value(); });
    const auto by_day = strays([](std::string_view text) { return parse_moment(text, true).has_value(); });
    if (!by_month && !by_day) return std::nullopt;
    const bool is_tie = by_month == by_day;
    const bool day_first = is_tie ? options.day_first.value_or(false) : !by_month || (by_day && by_day < by_month);
    std::vector<double> days;
    bool has_time = false;
    for (const std::string_view text : cells) {
      const Moment moment = parse_moment(text, day_first).value_or(Moment{});
      if (is_tie && !options.day_first && moment.days != parse_moment(text, true).value_or(Moment{}).days)
        return left_out(message("'", text, "' could have its day or its month first. Say which"));
      days.push_back(moment.days);
      has_time = has_time || moment.has_time;
    }
    for (const double period : {1.0, 7.0, 365.2425}) {  // the day, the week and the year, if the column goes round them
      if (period == 1 ? has_time : std::ranges::max(days) - std::ranges::min(days) > period)
        own.periods.push_back(period);
    }
    own.reading = day_first ? Reading::dates_day_first : Reading::dates_month_first;
    return Finding{Content::dates, own, "dates or times, read as numbers"};
  }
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
  return Examination{table, column, role, options}.finding();
}

void refuse_disguised(const Table& table, Index column, const std::vector<std::string>& categories) {
  const auto has_digit = [](std::string_view text) { return text.find_first_of("0123456789") != std::string::npos; };
  const auto is_amount = [](std::string_view text) { return !Amount(text).number.empty() && !has_letters(text); };
  if (std::ranges::all_of(categories, is_amount) ||
      (std::ssize(categories) > few_values && std::ranges::all_of(categories, has_digit)))
    fail(table.place(0, column), ": '", table.cell(0, column),
         "' is not a plain number. Remove its unit, ignore the column, or declare it text");
  static const std::set<std::string> missing{"nan", "inf", "-inf", "infinity", "-infinity", "null", "#n/a"};
  for (Index row = 0; row < table.rows(); ++row) {
    if (missing.contains(folded(table.cell(row, column))))
      fail(table.place(row, column), ": '", table.cell(row, column),
           "' marks a missing value. If it is a category, declare the column text");
  }
}

}  // namespace cotan::detail
