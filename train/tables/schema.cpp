#include <cmath>
#include <cotan/train/scaler.hpp>
#include <cotan/train/tables/dates.hpp>
#include <cotan/train/tables/problems.hpp>
#include <cotan/train/tables/schema.hpp>
#include <set>
#include <unordered_map>
#include <unordered_set>

namespace cotan {
namespace detail_ {
namespace {

using Reading = TableColumn::Reading;
using Texts = std::vector<std::string>;
enum class Content : std::uint8_t { nothing_useful, numbers, dates, categories };

/// Up to this many values may be labels or categories, whatever they look like.
constexpr Index few_values = 20;
/// The first cells of a row of totals, and the ends of the names of columns that number the rows.
constexpr std::array totals{"total", "total:", "totals", "grandtotal", "sum"};
constexpr std::array counters{"number", "num", "key", "code", "instant", "rownames"};

std::string letters_of(std::string_view text) {
  std::string all(text);
  std::erase_if(all, [](char c) { return (c < 'a' || c > 'z') && (c < 'A' || c > 'Z'); });
  return all;
}

bool is_digits(std::string_view text) { return text.find_first_not_of("0123456789") == std::string_view::npos; }

bool is_camel_case_break(char first, char next) { return 'a' <= first && first <= 'z' && 'A' <= next && next <= 'Z'; }

/// Letter case means nothing in a word. It may in a code, such as Aa, ABC, Cm7 or kPa.
bool is_word(const std::string& text) {
  const std::string plain = folded(text);
  const std::size_t least = plain.empty() || text.ends_with(plain.substr(1)) ? 3 : 4;  // different letters
  return plain == "yes" || plain == "no" ||
         (std::set(plain.begin(), plain.end()).size() >= least &&
          plain.find_first_of("0123456789") == std::string::npos &&
          std::ranges::adjacent_find(text, is_camel_case_break) == text.end());
}

/// Whether the name ends in one of the words, as "PassengerId", "customer_id" and "Serial No." do.
bool ends_in(std::string_view name, std::initializer_list<std::string_view> words) {
  if (name.ends_with('.')) name.remove_suffix(1);
  std::size_t start = name.find_last_of(" _-.") + 1;
  for (std::size_t i = start + 1; i < name.size(); ++i) start = is_camel_case_break(name[i - 1], name[i]) ? i : start;
  return std::ranges::count(words, folded(name.substr(start))) > 0;
}

std::vector<double> without_nan(std::vector<double> values) {
  std::erase_if(values, [](double value) { return std::isnan(value); });
  return values;
}

/// Infers what one column holds, and then fits its encoding. docs/tables.md gives the rules in words.
struct ColumnAnalysis {
  Table table;
  Index column;
  const EncoderOptions& options;
  TableColumn own{.name = table.names()[column], .exact_unit = true};
  bool is_target = false, is_ignored = false, is_text = false, is_kept = false;
  Content content = Content::nothing_useful;
  std::string remark{};
  std::vector<std::string_view> cells{};     // without the missing ones
  std::unordered_set<std::string> values{};  // the distinct ones, up to one more than categories may have

  /// A few cells may contradict the result, as a typing error among numbers does. `fit` reports those.
  Content infer_content(bool as_published) {
    if (as_published || !own.missing.empty()) own.reading = is_text ? Reading::text : Reading::lenient;
    if (is_text) return Content::categories;
    for (Index row = 0; row < table.rows(); ++row) {
      if (!is_gap(cell(row))) cells.push_back(cell(row));
      if (!is_missing(cell(row)) && std::ssize(values) <= std::max(options.max_categories, few_values))
        values.insert(folded(cell(row)));
    }
    const Index last = table.rows() - 1;
    if (column == 0 && cells.size() > 2 && std::ranges::count(totals, name_key(cell(last))) > 0 &&
        std::ranges::count(cells, cell(last)) == 1)
      fail(table.place(last, 0), ": this looks like a row of totals. Remove it, or declare the column text");
    const bool codes = !regresses() && holds_codes();
    if (!as_published) return !codes && table.has_numbers(column) ? Content::numbers : Content::categories;
    const bool numeric = !codes && holds_numbers();
    if (!is_target) return as_feature(numeric);
    if (const std::optional<Index> row = doubtful_gap(numeric))
      fail(table.place(*row, column), ": '", cell(*row),
           "' could be a class. If so, declare the column text; if not, name it as missing");
    return numeric ? Content::numbers : Content::categories;
  }

  Content as_feature(bool numeric) {
    if (cells.empty() && values.size() <= 1) return left_out("it is empty");
    if (!is_kept && identifies_rows()) return left_out("it looks like an identifier");
    if (numeric) return Content::numbers;
    if (const std::optional<Content> dates = as_dates()) return *dates;
    if (!is_kept && (hardly_repeats() || std::ssize(values) >= std::max<Index>(table.rows(), 10)))
      return left_out("its values hardly repeat, as in free text or an identifier");
    if (doubtful_gap(false)) own.reading = Reading::text;
    if (std::ranges::any_of(cells, is_number)) remark = "read as categories: codes, or numbers and text";
    return Content::categories;
  }

  Content left_out(const std::string& why) {
    remark = "left out, since " + why;
    return Content::nothing_useful;
  }

  std::string_view cell(Index row) const { return own.cell(table, row, column); }
  bool has_few_values() const { return std::ssize(values) <= few_values; }
  bool hardly_repeats() const {
    return std::ssize(values) > std::min(options.max_categories, std::max(std::ssize(cells) / 2, few_values));
  }
  bool regresses() const { return is_target && options.task == Task::regression; }

  /// How many cells do not fit, or nothing if they are too many to be mistakes: more than one in ten, or, in a column
  /// of few values such as 2, 4 and "more", more than a single cell in at least 40.
  std::optional<Index> misfits(const auto& fits) const {
    const Index most = has_few_values() ? Index{std::ssize(cells) >= 2 * few_values} : std::ssize(cells) / 10;
    Index count = 0;
    for (const std::string_view text : cells) {
      if (!fits(text) && ++count > most) return std::nullopt;
    }
    return cells.empty() ? std::nullopt : std::optional(count);
  }

  /// The row of a word for "missing" that may be a real value: NA beside EU and AS, or one that is as common in the
  /// target as a class.
  std::optional<Index> doubtful_gap(bool numeric) const {
    const auto is_code = [](auto s) { return s.size() == 2 && letters_of(s) == s && folded(s) != "no"; };
    const bool has_codes = std::ranges::any_of(cells, is_code);
    Index count = 0;
    for (Index row = 0; row < table.rows(); ++row) {
      const std::string_view text = cell(row);
      if (numeric ? folded(text) != "none" : text.empty() || !is_missing(text) || letters_of(text) != text) continue;
      const bool is_common = is_target && has_few_values() && !values.contains("no") && 5 * ++count > table.rows();
      if (is_common || (has_codes && is_code(text))) return row;
    }
    return std::nullopt;
  }

  /// Whether the cells are amounts. It also gives the column the unit that fits most of them.
  bool holds_numbers() {
    const std::span sample = std::span(cells).first(std::min<std::size_t>(cells.size(), 200));
    std::set<std::string> units{""};
    std::set<std::string> numbers;
    for (const std::string_view text : sample) {
      units.insert(Amount(text).unit);
      numbers.insert(Amount(text).number);
    }
    const auto fits = [&](std::string_view text) { return own.takes(Amount(text)); };
    const auto fitting = [&](const std::string& unit) { return own.unit = unit, std::ranges::count_if(sample, fits); };
    if (3 * fitting(std::ranges::max(units, {}, fitting)) < std::ssize(sample))
      return false;  // as with seats such as 12A
    if (misfits(fits)) return letters_of(own.unit).empty() || !has_few_values();
    if (!hardly_repeats() && std::ranges::all_of(numbers, is_digits)) return false;  // labels, as 1st and 16B are
    // Many numbers in a few units are still amounts, and reading them reports the clash.
    return std::ssize(numbers) > few_values && misfits([](auto text) { return !Amount(text).number.empty(); });
  }

  /// The name "id" is enough. Other names also need values that look like row numbers, since NO may be a gas, and an
  /// index a price.
  bool identifies_rows() const {
    const bool varies = !cells.empty() && std::ssize(values) > std::min(few_values, table.rows() - 1);
    if (!varies || !std::ranges::all_of(cells, is_digits)) return false;
    if (ends_in(own.name, {"id"}) || folded(own.name).starts_with("id_")) return true;
    const std::string key = name_key(own.name);
    std::set<double> numbers;
    for (const std::string_view text : cells) numbers.insert(parse_number(text, '.').value_or(0));
    const double first = *numbers.begin();
    const bool counts_rows = 10 * numbers.size() > 9 * cells.size() &&  // rows without a target leave holes
                             *numbers.rbegin() - first < 1.9 * static_cast<double>(numbers.size());
    if (ends_in(own.name, {"no", "nr", "#", "index", "idx", "row"}) || key.starts_with("serial") || key == "unnamed:0")
      return counts_rows || numbers.size() == cells.size();
    const bool named = std::ranges::any_of(counters, [&](const char* end) { return key.ends_with(end); });
    const bool leads = !table.has_header() && column == 0 && table.names().size() > 2 && !has_few_values();
    return counts_rows && (named || (first <= 1 && key.ends_with("id")) || (first == 1 && leads) ||
                           (first > 1000 && std::fmod(std::log10(first - 1), 1) == 0));  // 1001, as no quantity starts
  }

  /// Whether the digits are codes and not amounts: postcodes, or digits of one length that may start with a zero. Many
  /// short ones, such as headings from 000 to 359, are still amounts.
  bool holds_codes() const {
    if (std::ranges::count(std::array{"zip", "zipcode", "postcode", "postalcode"}, name_key(own.name)) > 0) return true;
    const auto padded = std::ranges::find_if(cells, [](auto s) { return s.size() > 2 && s[0] == '0' && is_digits(s); });
    return padded != cells.end() && (padded->size() > 4 || has_few_values()) &&
           misfits([&](std::string_view text) { return text.size() == padded->size(); });
  }

  std::optional<Content> as_dates() {
    const auto by_month = misfits([](std::string_view text) { return parse_timestamp(text, false).has_value(); });
    const auto by_day = misfits([](std::string_view text) { return parse_timestamp(text, true).has_value(); });
    if (!by_month && !by_day) return std::nullopt;
    const bool is_tie = by_month == by_day;
    const bool day_first = is_tie ? options.day_first.value_or(false) : !by_month || (by_day && by_day < by_month);
    std::vector<double> days;
    bool has_time = false;
    for (const std::string_view text : cells) {
      const Timestamp timestamp = parse_timestamp(text, day_first).value_or(Timestamp{});
      if (is_tie && !options.day_first && timestamp.days != parse_timestamp(text, true).value_or(Timestamp{}).days)
        return left_out(message("'", text, "' could have its day or its month first. Say which"));
      days.push_back(timestamp.days);
      has_time = has_time || timestamp.has_time;
    }
    const double span = std::ranges::max(days) - std::ranges::min(days);
    for (const double period : {1.0, 7.0, 365.2425})  // the day, the week and the year, if the column goes round them
      if (period == 1 ? has_time : span > period) own.periods.push_back(period);
    own.reading = day_first ? Reading::dates_day_first : Reading::dates_month_first;
    if (is_tie && !options.day_first) own.reading = Reading::dates;
    remark = "dates or times, read as numbers";
    return Content::dates;
  }

  /// Gives the column its categories or its statistics, and adds it to the others.
  void fit(std::span<const Index> rows, TableSchema& all) {
    const auto note = [&](const std::string& text) { all.notes.push_back("column '" + own.name + "': " + text); };
    if (!remark.empty()) note(remark);
    if (content == Content::nothing_useful) return;
    const bool numeric = content != Content::categories;
    const std::vector<double> numbers = numeric || regresses() ? own.values(table, column) : std::vector<double>();
    std::vector<double> steps = without_nan(numbers);  // each number once, in order
    std::ranges::sort(steps);
    steps.erase(std::unique(steps.begin(), steps.end()), steps.end());
    const bool are_whole = std::ranges::all_of(steps, [](double step) { return step == std::round(step); });
    own.numbered = numeric && is_target && (options.task ? !regresses() : are_whole && std::ssize(steps) <= few_values);
    if (content == Content::numbers) warn_of_sentinels(numbers, steps, all.warnings);
    const bool amounts = !numbers.empty() && !own.numbered;
    const Index missing = amounts ? standardize(numbers, rows) : find_categories(all.warnings);
    if (!options.as_published && !is_text && !table.has_numbers(column)) refuse_false_categories();
    require(missing == 0 || !is_target, "the target '", own.name, "' is missing in ", missing,
            " rows: leave them out with rows_with_target");
    if (content == Content::numbers && !own.unit.empty()) note("read as numbers, without the unit " + own.unit);
    if (own.cased) note("letter case tells its categories apart");
    const char* way =
        amounts ? "filled with the training rows' mean, beside an input that says so" : "that is a category";
    if (missing > 0) note(message(missing, missing == 1 ? " cell is" : " cells are", " missing, and ", way));
    (is_target ? all.target : all.features.emplace_back()) = own;
  }

  /// Whether letter case tells categories apart. For a feature a wrong yes costs little, but it would give a target
  /// false classes, so there it is an error.
  bool is_cased(const Texts& texts) const {
    std::unordered_map<std::string, std::string> spellings;
    for (Index row = 0; row < table.rows(); ++row) {
      const std::string& first = spellings.try_emplace(folded(texts[row]), texts[row]).first->second;
      const bool are_one = letters_of(first) == letters_of(texts[row]) || (is_word(first) && is_word(texts[row]));
      if (first == texts[row] || (!is_text && are_one)) continue;
      require(is_text || !is_target, table.place(row, column), ": '", texts[row], "' and '", first,
              "' could be one class or two. Spell them alike, or declare the column text");
      return true;
    }
    return false;
  }

  /// Returns the count of missing cells.
  Index find_categories(Texts& warnings) {
    const Texts texts = own.texts(table, column);
    own.cased = is_cased(texts);
    std::unordered_map<std::string, Index> counts;
    for (Index row = 0; row < table.rows(); ++row) {
      if (++counts[own.key(texts[row])] == 1) own.categories.push_back(texts[row]);
      if (std::ssize(counts) > options.max_categories)
        fail(table.place(row, column), ": the column has more than ", options.max_categories,
             " categories. If it holds names or free text, ignore the column");
    }
    const auto lone = [&](const std::string& text) { return !text.empty() && counts.at(own.key(text)) == 1; };
    if (std::ranges::all_of(own.categories, lone)) {
      warnings.push_back(table.place(0, column) + ": no value occurs twice. If it holds names, ignore the column");
    } else if (const auto first = std::ranges::find_if(texts, lone); first != texts.end()) {
      warnings.push_back(message(table.place(first - texts.begin(), column), ": '", *first,
                                 "' occurs only once, and counts as a category of its own"));
    }
    return counts[""];
  }

  /// Warns of a repeated number at either end of the range, far from the others.
  void warn_of_sentinels(const std::vector<double>& numbers, std::vector<double> steps, Texts& warnings) const {
    for (int end = 0; end < 2 && steps.size() > 2; ++end, std::ranges::reverse(steps)) {
      const std::size_t half = (steps.size() - 1) / 2;  // the nearer one, since the other may have a long tail
      const double usual_gap = (steps[1 + half] - steps[1]) / std::min(static_cast<double>(half), 50.0);
      const Index count = std::ranges::count(numbers, steps[0]);
      if (count < 3 || (steps[1] - steps[0]) / usual_gap < 10) continue;
      const Index row = std::ranges::find(numbers, steps[0]) - numbers.begin();
      warnings.push_back(message(table.place(row, column), ": ", count, " cells are exactly ", table.cell(row, column),
                                 ", far from the rest. If that stands for no value, name it as missing"));
    }
  }

  /// Returns the count of missing cells.
  Index standardize(const std::vector<double>& numbers, std::span<const Index> rows) {
    std::vector<double> known = without_nan(select_rows(Tensor({table.rows()}, numbers), rows).to_vector());
    if (known.empty()) known = without_nan(numbers);  // for a scale at all
    require(!known.empty() && std::ranges::all_of(known, [](double number) { return std::abs(number) < 1e150; }),
            "the numbers in the column '", own.name, known.empty() ? "' are all missing" : "' are too large to scale");
    const Scaler scaler = Scaler::fit(Tensor({std::ssize(known)}, known));
    own.mean = scaler.mean[0];
    own.deviation = scaler.deviation[0];
    const Index missing = table.rows() - std::ssize(without_nan(numbers));
    own.indicator = missing > 0;
    return missing;
  }

  /// Without `as_published`, marks for missing values, amounts and dates must not silently become categories.
  void refuse_false_categories() const {
    const auto has_digit = [](std::string_view text) { return text.find_first_of("0123456789") != std::string::npos; };
    const auto is_amount = [](const auto& text) { return !Amount(text).number.empty() && letters_of(text).empty(); };
    if (std::ranges::all_of(own.categories, is_amount) ||
        (std::ssize(own.categories) > few_values && std::ranges::all_of(own.categories, has_digit)))
      fail(table.place(0, column), ": '", table.cell(0, column),
           "' is not a plain number. Remove its unit, ignore the column, or declare it text");
    static const std::set<std::string> missing{"nan", "inf", "-inf", "infinity", "-infinity", "null", "#n/a"};
    for (Index row = 0; row < table.rows(); ++row) {
      if (missing.contains(folded(table.cell(row, column))))
        fail(table.place(row, column), ": '", table.cell(row, column),
             "' marks a missing value. If it is a category, declare the column text");
    }
  }
};

/// One for each column, with what the user has said of it.
std::vector<ColumnAnalysis> analyses_of(const Table& table, const EncoderOptions& options) {
  std::vector<ColumnAnalysis> all;
  for (Index column = 0; column < std::ssize(table.names()); ++column) all.push_back({table, column, options});
  for (const std::string& name : options.ignore) all[table.find(name)].is_ignored = true;
  for (const std::string& name : options.text) all[table.find(name)].is_text = true;
  for (const std::string& name : options.keep) all[table.find(name)].is_kept = true;
  for (const std::string& mark : options.missing) {
    const std::size_t sign = mark.rfind('=');
    for (ColumnAnalysis& one : sign == std::string::npos ? all : std::span(&all[table.find(mark.substr(0, sign))], 1))
      one.own.missing.push_back(mark.substr(sign + 1));
  }
  all[table.find(options.target)].is_target = true;
  require(!all[table.find(options.target)].is_ignored, "the target '", options.target, "' cannot be ignored");
  return all;
}

}  // namespace

TableSchema infer_schema(const Table& table, std::span<const Index> training_rows, const EncoderOptions& options) {
  require(!training_rows.empty(), "there are no training rows");
  std::vector<ColumnAnalysis> columns = analyses_of(table, options);
  Problems problems(most_columns_named);
  std::vector<Index> numeric;
  for (ColumnAnalysis& one : columns) {
    if (!one.is_ignored) problems.note([&] { one.content = one.infer_content(options.as_published); });
    if (one.content == Content::numbers) numeric.push_back(one.column);
    one.cells = std::vector<std::string_view>();  // or they would all take memory at once
  }
  const Table typed = TableAccess::with_numbers_in(table, numeric);
  TableSchema all{table.has_header() ? 0 : std::ssize(columns)};
  for (ColumnAnalysis& one : columns) {
    one.table = typed;
    problems.note([&] { one.fit(training_rows, all); });
  }
  problems.raise();
  require(!all.features.empty(), "the table has no column to learn from, beside the target",
          all.notes.empty() ? "" : ": " + all.notes[0]);
  require(all.target.categories.size() != 1, "the target '", all.target.name, "' has the same value in every row");
  return all;
}

}  // namespace detail_

Table rows_with_target(const Table& table, const EncoderOptions& options) {
  detail_::ColumnAnalysis target = detail_::analyses_of(table, options)[table.find(options.target)];
  detail_::Texts texts;
  try {
    target.own.numbered = target.infer_content(/*as_published=*/true) == detail_::Content::numbers;
    texts = target.own.texts(table, target.column);
  } catch (const Error&) {  // the encoder reports it, with the problems of the other columns
    return table;
  }
  std::vector<Index> rows;
  for (Index row = 0; row < table.rows(); ++row) {
    if (!texts[row].empty()) rows.push_back(row);
  }
  require(!rows.empty(), table.place(0, target.column), ": the target is missing in every row");
  return std::ssize(rows) == table.rows() ? table : detail_::TableAccess::with_rows(table, rows);
}

}  // namespace cotan
