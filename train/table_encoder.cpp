#include <cmath>
#include <cotan/io/detail/problems.hpp>
#include <cotan/io/detail/text.hpp>
#include <cotan/train/detail/table_survey.hpp>
#include <cotan/train/scaler.hpp>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <unordered_map>

namespace cotan {

namespace detail {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(TableColumn, name, categories, numbered, cased, mean, deviation, unit,
                                                exact_unit, indicator, periods, missing)
}  // namespace detail

namespace {

using Json = nlohmann::json;
using detail::Content;
using detail::Finding;
using detail::TableColumn;

constexpr const char* table_key = "cotan.table";
constexpr int table_version = 3;
constexpr std::size_t most_columns_named = 100;
constexpr std::array reading_names{"strict", "text", "lenient", "dates, month first", "dates, day first"};

Json stored_column(const TableColumn& own) {
  Json stored = own;
  stored["reading"] = reading_names.at(static_cast<std::size_t>(own.reading));
  return stored;
}

TableColumn restored_column(const Json& stored) {
  for (const char* key : {"name", "categories", "mean", "deviation"})
    require(stored.contains(key), "a column has no ", key);
  const auto* reading = std::ranges::find(reading_names, stored.value("reading", "strict"));
  require(reading != reading_names.end(), "a column is read in an unknown way");
  TableColumn own = stored;
  own.reading = static_cast<TableColumn::Reading>(reading - reading_names.begin());
  require(own.deviation > 0 && std::ranges::all_of(own.periods, [](double period) { return period > 0; }),
          "a deviation or a period is not positive");
  return own;
}

std::vector<double> without_nan(std::vector<double> values) {
  std::erase_if(values, [](double value) { return std::isnan(value); });
  return values;
}

bool looks_like_labels(const std::vector<double>& values) {
  std::set<double> distinct;
  return std::ranges::all_of(values, [&](double value) {
    return value == std::round(value) && (distinct.insert(value), std::ssize(distinct) <= detail::few_values);
  });
}

/// Letter case means nothing in a word. It may in a code, such as Aa, CO or kPa.
bool is_word(const std::string& text) {
  const std::string plain = detail::folded(text);
  return plain == "no" || (std::set(plain.begin(), plain.end()).size() > 2 &&
                           std::ranges::adjacent_find(text, detail::is_hump) == text.end());
}

/// Gives a column its categories or its statistics.
struct ColumnFit {
  const Table& table;
  Index column;
  const detail::ColumnRole& role;
  TableColumn& own;

  /// Keeping two spellings apart costs a feature little, but would give a target false classes.
  bool is_cased(const std::vector<std::string>& texts) const {
    std::unordered_map<std::string, std::string> spellings;
    for (Index row = 0; row < table.rows(); ++row) {
      const std::string& first = spellings.try_emplace(detail::folded(texts[row]), texts[row]).first->second;
      if (first == texts[row] || (!role.is_text && is_word(first) && is_word(texts[row]))) continue;
      require(role.is_text || !role.is_target, table.place(row, column), ": '", texts[row], "' and '", first,
              "' could be one class or two. Spell them alike, or declare the column text");
      return true;
    }
    return false;
  }

  /// Returns the count of missing cells.
  Index find_categories(Index limit, std::vector<std::string>& warnings) const {
    const std::vector<std::string> texts = own.texts(table, column);
    own.cased = is_cased(texts);
    std::unordered_map<std::string, Index> counts;
    for (Index row = 0; row < table.rows(); ++row) {
      if (++counts[own.key(texts[row])] == 1) own.categories.push_back(texts[row]);
      if (std::ssize(counts) > limit)
        fail(table.place(row, column), ": the column has more than ", limit,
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
  void suspect_marks(const std::vector<double>& values, std::vector<std::string>& warnings) const {
    std::vector<double> steps = without_nan(values);
    std::ranges::sort(steps);
    steps.erase(std::unique(steps.begin(), steps.end()), steps.end());
    for (int end = 0; end < 2 && steps.size() > 2; ++end, std::ranges::reverse(steps)) {
      const double usual_gap =
          std::abs(steps.back() - steps[1]) / std::min(static_cast<double>(steps.size() - 2), 100.0);
      const Index count = std::ranges::count(values, steps[0]);
      if (count < 3 || std::abs(steps[1] - steps[0]) < 10 * usual_gap) continue;
      const Index row = std::ranges::find(values, steps[0]) - values.begin();
      warnings.push_back(message(table.place(row, column), ": ", count, " cells are exactly ", table.cell(row, column),
                                 ", far from the rest. If that stands for no value, name it as missing"));
    }
  }

  /// Returns the count of missing cells.
  Index standardize(const std::vector<double>& values, std::span<const Index> rows) const {
    std::vector<double> known = without_nan(select_rows(Tensor({table.rows()}, values), rows).to_vector());
    if (known.empty()) known = without_nan(values);  // for a scale at all
    try {
      const Scaler scaler = Scaler::fit(Tensor({std::ssize(known)}, known));
      own.mean = scaler.mean[0];
      own.deviation = scaler.deviation[0];
    } catch (const Error&) {
      fail("the numbers in the column '", own.name, "' are ",
           known.empty() ? "all missing" : "too large to standardize");
    }
    const Index missing = table.rows() - std::ssize(without_nan(values));
    own.indicator = missing > 0;
    return missing;
  }
};

}  // namespace

struct TableEncoder::Data {
  Data(const Table& table, std::span<const Index> training_rows, const EncoderOptions& options)
      : unnamed_columns(table.has_header() ? 0 : std::ssize(table.names())) {
    require(!training_rows.empty(), "there are no training rows");
    const std::vector<detail::ColumnRole> roles = detail::roles_in(table, options);
    require(!roles[table.find(options.target)].is_ignored, "the target '", options.target, "' cannot be ignored");

    detail::Problems problems(most_columns_named);
    std::map<Index, Finding> findings;
    std::vector<Index> numeric;
    for (Index column = 0; column < std::ssize(roles); ++column) {
      if (roles[column].is_ignored) continue;
      problems.note([&] {
        findings[column] = examine_column(table, column, roles[column], options);
        if (findings[column].content == Content::numbers) numeric.push_back(column);
      });
    }
    const Table typed = table.with_numbers_in(numeric);
    for (auto& entry : findings)
      problems.note([&] { take(typed, entry.first, entry.second, roles[entry.first], training_rows, options); });
    problems.raise();
    require(!features.empty(), "the table has no column to learn from, beside the target",
            notes.empty() ? "" : ": " + notes[0]);
    require(target.categories.size() != 1, "the target '", target.name, "' has the same value in every row");
  }

  void take(const Table& table, Index column, Finding& finding, const detail::ColumnRole& role,
            std::span<const Index> rows, const EncoderOptions& options) {
    TableColumn& own = finding.column;
    const ColumnFit fit{table, column, role, own};
    const auto note = [&](const auto&... parts) { notes.push_back(message("column '", own.name, "': ", parts...)); };
    if (!finding.remark.empty()) note(finding.remark);
    if (finding.content == Content::nothing_useful) return;
    const bool numeric = finding.content != Content::categories;
    const bool regresses = role.is_target && options.task == Task::regression;
    const std::vector<double> values = numeric || regresses ? own.values(table, column) : std::vector<double>();
    const bool amounts =
        role.is_target ? regresses || (numeric && !options.task && !looks_like_labels(values)) : numeric;
    own.numbered = numeric && !amounts;
    if (!own.holds_dates()) fit.suspect_marks(values, warnings);
    const Index missing =
        amounts ? fit.standardize(values, rows) : fit.find_categories(options.max_categories, warnings);
    if (!options.as_published && !amounts && !role.is_text && !table.has_numbers(column))
      detail::refuse_disguised(table, column, own.categories);
    require(missing == 0 || !role.is_target, "the target '", own.name, "' is missing in ", missing,
            " rows: leave them out with rows_with_target");
    if (own.cased) note("letter case tells its categories apart");
    if (missing > 0)
      note(missing, missing == 1 ? " cell is" : " cells are", " missing, and ",
           amounts ? "filled with the training rows' mean, beside an input that says so"
                   : "that is a category of its own");
    (role.is_target ? target : features.emplace_back()) = own;
  }

  explicit Data(const Json& stored) : unnamed_columns(stored.value("unnamed_columns", Index{0})) {
    const int version = stored.at("version");
    require(1 <= version && version <= table_version, "it has version ", version, ", and this cotan reads 1 to ",
            table_version);
    for (const Json& feature : stored.at("features")) features.push_back(restored_column(feature));
    target = restored_column(stored.at("target"));
  }

  Index find(const Table& table, const TableColumn& own) const {
    const Index count = std::ssize(table.names());
    if (unnamed_columns == 0 || table.has_header() || count == unnamed_columns) return table.find(own.name);
    const auto place = [](const TableColumn& column) {
      return static_cast<Index>(detail::parse_number(column.name, '.').value_or(0)) - 1;
    };
    return place(own) - (place(own) > place(target) ? 1 : 0);
  }

  /// The table, with no say in the decimal mark for the columns that are not read as numbers.
  Table used_part(const Table& table) const {
    const Index count = std::ssize(table.names());
    const bool by_place = unnamed_columns > 0 && !table.has_header();
    require(!by_place || count == unnamed_columns || count == unnamed_columns - 1, "the table has ", count,
            " columns and no header. The training table had ", unnamed_columns,
            ", of which only the target may be left out");
    detail::Problems problems(most_columns_named);
    std::vector<Index> columns;
    for (const TableColumn& feature : features) {
      problems.note([&] {
        if (const Index column = find(table, feature); feature.holds_numbers()) columns.push_back(column);
      });
    }
    problems.raise();
    const bool has_target = by_place ? count == unnamed_columns : std::ranges::count(table.names(), target.name) > 0;
    if (target.holds_numbers() && has_target) columns.push_back(table.find(target.name));  // as in training
    return table.with_numbers_in(columns);
  }

  Tensor inputs(const Table& table, std::vector<std::string>* remarks) const {
    const Table used = used_part(table);
    Index width = 0;
    for (const TableColumn& feature : features) width += feature.width();
    Tensor all = zeros({used.rows(), width});
    detail::Problems problems(most_columns_named);
    Index first = 0;
    for (const TableColumn& feature : features) {
      problems.note([&] { feature.write_inputs(used, find(used, feature), all, first, remarks); });
      first += feature.width();
    }
    problems.raise();
    return all;
  }

  Index unnamed_columns;  // how many the training table had, if it had no header
  std::vector<TableColumn> features;
  TableColumn target;
  std::vector<std::string> warnings, notes;
};

Table rows_with_target(const Table& table, const EncoderOptions& options) {
  const Index column = table.find(options.target);
  const detail::ColumnRole role = detail::roles_in(table, options)[column];
  std::vector<std::string> targets;
  try {
    Finding finding =
        examine_column(table, column, role, {.target = options.target, .task = options.task, .as_published = true});
    finding.column.numbered = finding.content == Content::numbers;
    targets = finding.column.texts(table, column);
  } catch (const Error&) {  // the encoder reports it, with the problems of the other columns
    return table;
  }
  std::vector<Index> rows;
  for (Index row = 0; row < table.rows(); ++row) {
    if (!targets[row].empty()) rows.push_back(row);
  }
  require(!rows.empty(), table.place(0, column), ": the target is missing in every row");
  return std::ssize(rows) == table.rows() ? table : table.with_rows(rows);
}

TableEncoder::TableEncoder(const Table& table, std::span<const Index> training_rows, const EncoderOptions& options)
    : data_(std::make_shared<const Data>(table, training_rows, options)) {}

TableEncoder::TableEncoder(const TensorFile& file) {
  require(file.metadata.contains(table_key), "the file holds no table model");
  try {
    data_ = std::make_shared<const Data>(Json::parse(
        file.metadata.at(table_key), [](int depth, Json::parse_event_t, const Json&) { return depth <= 4; }));
  } catch (const std::exception& error) {
    fail("the file's description of its table cannot be read: ", error.what());
  }
}

void TableEncoder::save(TensorFile& file) const {
  Json all{{"version", table_version},
           {"target", stored_column(data_->target)},
           {"unnamed_columns", data_->unnamed_columns}};
  for (const TableColumn& feature : data_->features) all["features"].push_back(stored_column(feature));
  file.metadata[table_key] = all.dump();
}

const std::string& TableEncoder::target() const { return data_->target.name; }
const std::vector<std::string>& TableEncoder::classes() const { return data_->target.categories; }
const std::vector<std::string>& TableEncoder::warnings() const { return data_->warnings; }
const std::vector<std::string>& TableEncoder::notes() const { return data_->notes; }
bool TableEncoder::had_header() const { return data_->unnamed_columns == 0; }
double TableEncoder::decode(double prediction) const {
  return prediction * data_->target.deviation + data_->target.mean;
}

std::vector<std::string> TableEncoder::features() const {
  std::vector<std::string> names(data_->features.size());
  std::ranges::transform(data_->features, names.begin(), &TableColumn::name);
  return names;
}

Tensor TableEncoder::inputs(const Table& table) const { return data_->inputs(table, nullptr); }
Tensor TableEncoder::inputs(const Table& table, std::vector<std::string>& warnings) const {
  return data_->inputs(table, &warnings);
}

Dataset TableEncoder::encode(const Table& table) const {
  require(had_header() || table.has_header() || std::ssize(table.names()) == data_->unnamed_columns,
          "the table lacks the target's column");
  const Tensor targets({table.rows()}, data_->target.encode(data_->used_part(table), table.find(target()), nullptr));
  return {inputs(table),
          task() == Task::classification ? targets.to(DType::i64) : targets.to(DType::f32).reshaped({table.rows(), 1})};
}

}  // namespace cotan
