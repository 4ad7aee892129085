#include <cotan/train/tables/problems.hpp>
#include <cotan/train/tables/schema.hpp>
#include <nlohmann/json.hpp>

namespace cotan {

namespace detail_ {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(TableColumn, name, categories, numbered, cased, mean, deviation, unit,
                                                exact_unit, indicator, periods, missing)
}  // namespace detail_

namespace {

using Json = nlohmann::json;
using detail_::most_columns_named;
using detail_::TableColumn;

constexpr const char* table_key = "cotan.table";
constexpr int table_version = 3;
constexpr std::array reading_names{"strict", "text", "lenient", "dates, month first", "dates, day first", "dates"};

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

}  // namespace

struct TableEncoder::Data : detail_::TableSchema {
  explicit Data(TableSchema found) : TableSchema(std::move(found)) {}

  explicit Data(const Json& stored) : TableSchema{stored.value("unnamed_columns", Index{0})} {
    const int version = stored.at("version");
    require(1 <= version && version <= table_version, "it has version ", version, ", and this cotan reads 1 to ",
            table_version);
    for (const Json& feature : stored.at("features")) features.push_back(restored_column(feature));
    target = restored_column(stored.at("target"));
  }

  Index find(const Table& table, const TableColumn& own) const {
    const Index count = std::ssize(table.names());
    if (unnamed_columns == 0 || table.has_header() || count == unnamed_columns) return table.find(own.name);
    const auto place = [](const TableColumn& column) { return std::strtol(column.name.c_str(), nullptr, 10); };
    return std::max(place(own), 0L) - (place(own) > place(target) ? 2 : 1);
  }

  /// The table, in which only the columns that are read as numbers can settle a decimal mark.
  Table used_part(const Table& table) const {
    const Index count = std::ssize(table.names());
    const bool by_place = unnamed_columns > 0 && !table.has_header();
    require(!by_place || count == unnamed_columns || count == unnamed_columns - 1, "the table has ", count,
            " columns and no header. The training table had ", unnamed_columns,
            ", of which only the target may be left out");
    detail_::Problems problems(most_columns_named);
    std::vector<Index> columns;
    for (const TableColumn& feature : features) {
      problems.note([&] {
        if (const Index column = find(table, feature); feature.holds_numbers()) columns.push_back(column);
      });
    }
    problems.raise();
    const bool has_target = by_place ? count == unnamed_columns : std::ranges::count(table.names(), target.name) > 0;
    if (target.holds_numbers() && has_target) columns.push_back(table.find(target.name));  // as in training
    return detail_::TableAccess::with_numbers_in(table, columns);
  }

  /// f64[rows, features]
  Tensor codes(const Table& table, std::vector<std::string>* remarks) const {
    const Table used = used_part(table);
    detail_::Problems problems(most_columns_named);
    std::vector<std::vector<double>> all;
    for (const TableColumn& own : features)
      problems.note([&] { all.push_back(own.encode(used, find(used, own), remarks)); });
    problems.raise();
    return generate({DType::f64, {used.rows(), std::ssize(all)}},
                    [&](Index i) { return all[i % all.size()][i / all.size()]; });
  }

  Tensor expand(const Tensor& codes) const {
    Index width = 0;
    for (const TableColumn& own : features) width += own.width();
    Tensor all = zeros({codes.size(0), width});
    const double* code = codes.view<double>().data();
    float* inputs = all.view<float>().data();
    for (Index row = 0; row < codes.size(0); ++row) {
      for (const TableColumn& own : features) own.expand(*code++, std::exchange(inputs, inputs + own.width()));
    }
    return all;
  }
};

TableEncoder::TableEncoder(const Table& table, std::span<const Index> training_rows, const EncoderOptions& options)
    : data_(std::make_shared<const Data>(detail_::infer_schema(table, training_rows, options))) {}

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

Tensor TableEncoder::inputs(const Table& table) const { return data_->expand(data_->codes(table, nullptr)); }
Tensor TableEncoder::inputs(const Table& table, std::vector<std::string>& warnings) const {
  return data_->expand(data_->codes(table, &warnings));
}

Dataset TableEncoder::samples(const Table& table, std::vector<std::string>& warnings) const {
  return detail_::dataset_of({}, {data_->codes(table, &warnings), zeros({table.rows()})},
                             std::bind_front(&Data::expand, data_));
}

Dataset TableEncoder::encode(const Table& table) const {
  require(had_header() || table.has_header() || std::ssize(table.names()) == data_->unnamed_columns,
          "the table lacks the target's column");
  Tensor targets({table.rows()}, data_->target.encode(data_->used_part(table), table.find(target()), nullptr));
  targets = classes().empty() ? targets.to(DType::f32).reshaped({table.rows(), 1}) : targets.to(DType::i64);
  return detail_::dataset_of({}, {data_->codes(table, nullptr), targets}, std::bind_front(&Data::expand, data_));
}

}  // namespace cotan
