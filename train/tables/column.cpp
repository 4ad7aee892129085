#include <charconv>
#include <cmath>
#include <cotan/train/tables/column.hpp>
#include <cotan/train/tables/dates.hpp>
#include <cotan/train/tables/problems.hpp>
#include <numbers>
#include <unordered_map>

namespace cotan::detail_ {
namespace {

constexpr std::array<std::string_view, 5> currencies{"$", "€", "£", "¥", "₹"};

std::string shortest(double number) {
  std::array<char, 32> text{};
  return {text.data(),
          std::to_chars(text.data(), text.data() + text.size(), number + 0.0).ptr};  // adding 0 turns -0 into 0
}

/// The first date that can be read in only one way decides.
bool has_day_first(const Table& table, Index column) {
  std::optional<Index> unclear;
  for (Index row = 0; row < table.rows(); ++row) {
    const std::optional<Timestamp> by_month = parse_timestamp(table.cell(row, column), false);
    const std::optional<Timestamp> by_day = parse_timestamp(table.cell(row, column), true);
    if (by_month.has_value() != by_day.has_value()) return by_day.has_value();
    if (by_month && by_month->days != by_day->days) unclear = row;
  }
  if (unclear) fail(table.place(*unclear, column), ": the day or the month could be first. Write the year first");
  return false;
}

}  // namespace

Amount::Amount(std::string_view cell) {
  if (is_number(cell)) {
    number = cell;
    return;
  }
  const bool owed = cell.starts_with('(') && cell.ends_with(')');  // as accountants write a minus
  if (owed) cell = trimmed(cell.substr(1, cell.size() - 2));
  std::string rest(cell);
  for (const std::string_view currency : currencies) {
    const std::size_t place = rest.find(currency);
    if (place != 0 && (place != 1 || rest[0] != '-')) continue;
    unit = currency;
    rest.erase(place, rest.find_first_not_of(' ', place + currency.size()) - place);
  }
  const std::size_t end = std::min(rest.find_first_not_of("0123456789.,'+- "), rest.size());
  const std::string_view after = trimmed(std::string_view(rest).substr(end));
  number = std::string(owed ? 1 : 0, '-').append(trimmed(std::string_view(rest).substr(0, end)));
  unit += after;
  if (!is_number(number) || after.size() > 12 || after.find_first_of("0123456789") != std::string::npos)
    number = unit = "";
}

bool TableColumn::takes(const Amount& amount) const {
  if (amount.number.empty() || amount.unit == unit) return !amount.number.empty();
  const std::string plain = folded(unit);  // KM is km, but mW is not MW, Gb not GB, and Cal not cal
  const bool ignores_case = plain.find('b') == std::string::npos && !plain.starts_with('m') && plain != "cal";
  if (folded(amount.unit) == plain) return !exact_unit || ignores_case;
  if (!exact_unit) return amount.unit.empty();
  return amount.unit.empty() && (std::ranges::count(currencies, unit) > 0 || parse_number(amount.number, '.') == 0.0);
}

std::string_view TableColumn::cell(const Table& table, Index row, Index column) const {
  return std::ranges::count(missing, table.cell(row, column)) > 0 ? "" : table.cell(row, column);
}

Index TableColumn::width() const {
  return categories.empty() ? 1 + 2 * std::ssize(periods) + (indicator ? 1 : 0) : std::ssize(categories);
}

std::vector<double> TableColumn::values(const Table& table, Index column, bool refuse_gaps) const {
  bool has_gaps = false;
  for (Index row = 0; row < table.rows() && !has_gaps; ++row) has_gaps = is_gap(table.cell(row, column));
  if (reading == Reading::strict && (refuse_gaps || !has_gaps)) return table.numbers(column);

  const std::string kind = holds_dates() ? "a date or a time" : "a finite number" + (unit.empty() ? "" : " in " + unit);
  const bool day_first = reading == Reading::dates ? has_day_first(table, column) : reading == Reading::dates_day_first;
  Problems misfits(3);
  std::vector<double> days(table.rows(), std::nan(""));
  std::vector<std::string> numbers(table.rows());
  for (Index row = 0; row < table.rows(); ++row) {
    const std::string_view text = cell(table, row, column);
    if (is_gap(text)) continue;
    if (const auto timestamp = holds_dates() ? parse_timestamp(text, day_first) : std::nullopt) {
      days[row] = timestamp->days;
    } else if (const Amount amount(text); !holds_dates() && takes(amount)) {
      numbers[row] = amount.number;
    } else {
      misfits.add(message(table.place(row, column), ": '", text, "' is not ", kind, ", as the others are"));
    }
  }
  misfits.raise(refuse_gaps ? ". Correct such cells, name them as missing, or ignore the column" : "");
  if (holds_dates()) return days;
  std::vector<double> all = TableAccess::numbers(table, column, numbers);
  for (const std::string& mark : missing)  // -200 is also -200.0
    std::ranges::replace(all, parse_number(mark, '.').value_or(std::nan("")), std::nan(""));
  return all;
}

std::vector<std::string> TableColumn::texts(const Table& table, Index column, bool refuse_gaps) const {
  std::vector<std::string> all;
  if (numbered) {
    for (const double value : values(table, column, refuse_gaps))
      all.push_back(std::isnan(value) ? "" : shortest(value));
    return all;
  }
  for (Index row = 0; row < table.rows(); ++row) {
    const std::string_view text = cell(table, row, column);
    if (text.empty() && reading == Reading::strict && refuse_gaps)
      fail(table.place(row, column), ": the cell is empty");
    all.emplace_back(reading == Reading::lenient && is_missing(text) ? "" : text);
  }
  return all;
}

std::vector<double> TableColumn::encode(const Table& table, Index column, std::vector<std::string>* warnings) const {
  std::vector<double> codes;
  if (categories.empty()) {
    codes = values(table, column, warnings == nullptr);
    for (Index row = 0; row < table.rows(); ++row) {
      codes[row] = (codes[row] - mean) / deviation;
      if (std::abs(codes[row]) > 1e30) fail(table.place(row, column), ": the number is too far from the training data");
    }
  } else {
    std::unordered_map<std::string, double> numbers;
    for (std::size_t i = 0; i < categories.size(); ++i) numbers.emplace(key(categories[i]), static_cast<double>(i));
    for (const std::string& text : texts(table, column, warnings == nullptr)) {
      const auto found = numbers.find(key(text));
      codes.push_back(found != numbers.end() ? found->second : std::nan(""));
    }
  }

  const auto is_unforeseen = [&](double code) { return std::isnan(code) && !indicator; };
  const Index count = std::ranges::count_if(codes, is_unforeseen);
  if (count == 0) return codes;
  const Index row = std::ranges::find_if(codes, is_unforeseen) - codes.begin();
  const std::string problem =
      categories.empty() ? table.place(row, column) + ": the cell is missing, as none was in the training table"
                         : message(table.place(row, column), ": the category '", table.cell(row, column),
                                   "' was not in the training table");
  if (warnings == nullptr) fail(problem);
  warnings->push_back(message(problem,
                              count == 1 ? ". It counts" : message(". This and ", count - 1, " more like it count"),
                              categories.empty() ? " as the training rows' mean" : " as no category"));
  return codes;
}

void TableColumn::expand(double code, float* inputs) const {
  if (std::isnan(code)) {
    if (indicator) inputs[width() - 1] = 1;
  } else if (!categories.empty()) {
    inputs[static_cast<Index>(code)] = 1;
  } else {
    *inputs++ = static_cast<float>(code);
    for (const double period : periods) {
      const double angle = 2 * std::numbers::pi * (code * deviation + mean) / period;
      *inputs++ = static_cast<float>(std::sin(angle));
      *inputs++ = static_cast<float>(std::cos(angle));
    }
  }
}

}  // namespace cotan::detail_
