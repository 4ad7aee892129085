// Finding where a table starts, and whether it starts with the names of its columns.
#pragma once

#include <cotan/train/tables/csv.hpp>
#include <cotan/train/tables/records.hpp>

namespace cotan::detail {

/// Moves `records` to the first row of data. If there is no header, it makes one of the numbers from 1, on line 0.
Record find_header(Records& records, const CsvOptions& options);

}  // namespace cotan::detail
