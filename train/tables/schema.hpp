// Deciding from its cells what a column of a table holds.
#pragma once

#include <cotan/train/tables/column.hpp>
#include <cotan/train/tables/encoder.hpp>

namespace cotan::detail_ {

/// One error lists the problems of at most so many columns.
constexpr std::size_t most_columns_named = 100;

/// How each column is read and encoded. A table model stores it, without the warnings and notes.
struct TableSchema {
  /// How many columns the table had, if it had no header.
  Index unnamed_columns = 0;
  std::vector<TableColumn> features{};
  TableColumn target{};
  std::vector<std::string> warnings{}, notes{};
};

TableSchema infer_schema(const Table& table, std::span<const Index> training_rows, const EncoderOptions& options);

}  // namespace cotan::detail_
