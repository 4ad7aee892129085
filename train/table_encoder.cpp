#include <charconv>
#include <cmath>
#include <cotan/io/detail/text.hpp>
#include <cotan/train/scaler.hpp>
#include <cotan/train/table_encoder.hpp>
#include <nlohmann/json.hpp>
#include <set>
#include <unordered_map>

namespace cotan {
namespace {

using Json = nlohmann::json;

constexpr const char* table_key = "cotan.table";
constexpr std::size_t few = 20;

std::string shortest(double number) {
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.begin(), text.end(), number + 0.0).ptr};  // adding 0 turns -0 into 0
}

std::string_view category_in(const Table& table, Index row, Index column) {
  const std::string_view text = table.cell(row, column);
  if (text.empty()) fail(table.place(row, column), ": the cell is empty");
  return text;
}

/// Text that would do harm as categories: missing values, and amounts or dates that were not read as numbers.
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
      (categories.size() > few && std::ranges::all_of(categories, has_digit))) {
    fail(table.place(0, column), ": '", table.cell(0, column),
         "' is not a plain number. Remove its unit, ignore the column, or declare it text");
  }
  static const std::set<std::string> missing{"nan", "inf", "-inf", "infinity", "-infinity", "null", "#n/a"};
  if (std::ranges::none_of(categories, [](const std::string& text) { return missing.contains(detail::folded(text)); }))
    return;
  Index row = 0;
  while (!missing.contains(detail::folded(table.cell(row, column)))) ++row;
  fail(table.place(row, column), ": '", table.cell(row, column),
       "' marks a missing value. If it is a category, declare the column text");
}

bool looks_like_labels(const std::vector<double>& values) {
  std::set<double> distinct;
  return std::ranges::all_of(values, [&](double value) {
    distinct.insert(value);
    return value == std::round(value) && distinct.size() <= few;
  });
}

}  // namespace

void TableEncoder::Column::find_categories(const Table& table, Index limit, std::vector<std::string>& warnings) {
  const Index column = table.find(name);
  const std::vector<double> values = numbered ? table.numbers(column) : std::vector<double>();
  std::unordered_map<std::string, Index> counts;
  std::vector<Index> first_rows;
  for (Index row = 0; row < table.rows(); ++row) {
    const std::string text = numbered ? shortest(values[row]) : std::string(category_in(table, row, column));
    if (++counts[detail::folded(text)] > 1) continue;
    if (std::ssize(counts) > limit)
      fail(table.place(row, column), ": the column has more than ", limit,
           " categories. If it holds names or free text, ignore it");
    categories.push_back(text);
    first_rows.push_back(row);
  }
  const auto lone = [&](const std::string& text) { return counts.at(detail::folded(text)) == 1; };
  if (std::ranges::all_of(categories, lone)) {
    warnings.push_back(table.place(0, column) + ": no value occurs twice. If it holds names, ignore the column");
  } else if (const auto first = std::ranges::find_if(categories, lone); first != categories.end()) {
    warnings.push_back(message(table.place(first_rows[first - categories.begin()], column), ": '", *first,
                               "' occurs only once, and counts as a category of its own"));
  }
}

void TableEncoder::Column::standardize(const Table& table, std::span<const Index> rows) {
  const Tensor values = select_rows(Tensor({table.rows()}, table.numbers(table.find(name))), rows);
  try {
    const Scaler scaler = Scaler::fit(values);
    mean = scaler.mean[0];
    deviation = scaler.deviation[0];
  } catch (const Error&) {
    fail("the numbers in the column '", name, "' are too large to standardize");
  }
}

std::vector<double> TableEncoder::Column::encode(const Table& table) const {
  const Index column = table.find(name);
  std::vector<double> values = numeric() ? table.numbers(column) : std::vector<double>(table.rows());
  std::unordered_map<std::string, std::size_t> numbers;
  for (std::size_t i = 0; i < categories.size(); ++i) numbers.emplace(detail::folded(categories[i]), i);
  for (Index row = 0; row < table.rows(); ++row) {
    if (categories.empty()) {
      values[row] = (values[row] - mean) / deviation;
      if (std::abs(values[row]) > 1e30)
        fail(table.place(row, column), ": '", table.cell(row, column), "' is too far from the training data");
      continue;
    }
    const auto found = numbers.find(numbered ? shortest(values[row]) : detail::folded(category_in(table, row, column)));
    if (found == numbers.end())
      fail(table.place(row, column), ": the category '", table.cell(row, column), "' was not in the training table");
    values[row] = static_cast<double>(found->second);
  }
  return values;
}

TableEncoder::TableEncoder(const Table& table, std::span<const Index> training_rows, const EncoderOptions& options) {
  require(!training_rows.empty(), "there are no training rows");
  const auto columns_named = [&](const std::vector<std::string>& names) {
    std::set<Index> columns;
    for (const std::string& name : names) columns.insert(table.find(name));
    return columns;
  };
  const std::set<Index> ignored = columns_named(options.ignore);
  const std::set<Index> text = columns_named(options.text);
  const Index target = table.find(options.target);
  require(!ignored.contains(target), "the target '", options.target, "' cannot be ignored");
  std::vector<Index> numeric_columns;
  for (Index column = 0; column < std::ssize(table.names()); ++column) {
    if (!ignored.contains(column) && !text.contains(column) && table.has_numbers(column))
      numeric_columns.push_back(column);
  }
  const Table typed = table.with_numbers_in(numeric_columns);

  for (Index column = 0; column < std::ssize(typed.names()); ++column) {
    if (ignored.contains(column)) continue;
    Column own{typed.names()[column]};
    const bool numeric = std::ranges::binary_search(numeric_columns, column);
    const bool amounts = column != target ? numeric
                         : options.task   ? options.task == Task::regression
                                          : numeric && !looks_like_labels(typed.numbers(column));
    if (amounts) {
      own.standardize(typed, training_rows);
    } else {
      own.numbered = numeric;
      own.find_categories(typed, options.max_categories, warnings_);
      if (!numeric && !text.contains(column)) refuse_disguised(typed, column, own.categories);
    }
    (column == target ? target_ : features_.emplace_back()) = std::move(own);
  }
  require(!features_.empty(), "the table has no column to learn from, beside the target");
  require(classes().size() != 1, "the target '", target_.name, "' has the same value in every row");
}

TableEncoder::TableEncoder(const TensorFile& file) {
  require(file.metadata.contains(table_key), "the file holds no table model");
  const auto column = [](const Json& stored) {
    Column own{stored.at("name"), stored.at("categories"), stored.at("numbered"), stored.at("mean"),
               stored.at("deviation")};
    require(own.deviation > 0, "a deviation is not positive");
    return own;
  };
  try {
    const Json stored = Json::parse(file.metadata.at(table_key),
                                    [](int depth, Json::parse_event_t, const Json&) { return depth <= 4; });
    require(stored.at("version") == 1, "it has the format version ", stored.at("version"), ", and this cotan reads 1");
    for (const Json& feature : stored.at("features")) features_.push_back(column(feature));
    target_ = column(stored.at("target"));
  } catch (const std::exception& error) {
    fail("the file's description of its table cannot be read: ", error.what());
  }
}

void TableEncoder::save(TensorFile& file) const {
  const auto stored = [](const Column& own) {
    return Json{{"name", own.name},
                {"categories", own.categories},
                {"numbered", own.numbered},
                {"mean", own.mean},
                {"deviation", own.deviation}};
  };
  Json all{{"version", 1}, {"target", stored(target_)}};
  for (const Column& feature : features_) all["features"].push_back(stored(feature));
  file.metadata[table_key] = all.dump();
}

std::vector<std::string> TableEncoder::features() const {
  std::vector<std::string> names(features_.size());
  std::ranges::transform(features_, names.begin(), &Column::name);
  return names;
}

Table TableEncoder::used_part(const Table& table) const {
  std::vector<Index> columns;
  for (const Column& feature : features_) {
    if (feature.numeric()) columns.push_back(table.find(feature.name));
  }
  if (target_.numeric() && std::ranges::count(table.names(), target_.name) > 0)  // as in training
    columns.push_back(table.find(target_.name));
  return table.with_numbers_in(columns);
}

Tensor TableEncoder::inputs(const Table& table) const {
  const Table used = used_part(table);
  Index width = 0;
  for (const Column& feature : features_) width += feature.width();
  Tensor inputs = zeros({used.rows(), width});
  const View<float> cells = inputs.view<float>();
  Index first = 0;
  for (const Column& feature : features_) {
    const std::vector<double> values = feature.encode(used);
    const bool one_hot = !feature.categories.empty();
    for (Index row = 0; row < used.rows(); ++row) {
      cells[row * width + first + (one_hot ? static_cast<Index>(values[row]) : 0)] =
          one_hot ? 1 : static_cast<float>(values[row]);
    }
    first += feature.width();
  }
  return inputs;
}

Dataset TableEncoder::encode(const Table& table) const {
  const Tensor targets({table.rows()}, target_.encode(used_part(table)));
  return {inputs(table),
          task() == Task::classification ? targets.to(DType::i64) : targets.to(DType::f32).reshaped({table.rows(), 1})};
}

}  // namespace cotan
