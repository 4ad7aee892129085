// Deciding from its cells what a column of a table holds.
#pragma once

#include <cotan/train/detail/table_column.hpp>
#include <cotan/train/table_encoder.hpp>

namespace cotan::detail {

/// What the user has said of a column.
struct ColumnRole {
  bool is_target = false, is_ignored = false, is_text = false, is_kept = false;
  std::vector<std::string> missing{};
};

std::vector<ColumnRole> roles_in(const Table& table, const EncoderOptions& options);

enum class Content : std::uint8_t { numbers, dates, categories, nothing_useful };

struct Finding {
  Content content;
  /// With its name and its way of reading, but no statistics or categories yet.
  TableColumn column;
  /// What is odd about it, if anything.
  std::string remark{};
};

/// A few cells may not fit what it finds. Reading the column reports those.
Finding examine_column(const Table& table, Index column, const ColumnRole& role, const EncoderOptions& options);

/// For a table that is not taken as published: refuses text that would do harm as categories, which is missing values,
/// and amounts or dates that were not read as numbers.
void refuse_disguised(const Table& table, Index column, const std::vector<std::string>& categories);

/// Up to this many values may be labels or categories, whatever they look like.
constexpr Index few_values = 20;

}  // namespace cotan::detail
