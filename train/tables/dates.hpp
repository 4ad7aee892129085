// Dates and times, as people write them in tables.
#pragma once

#include <optional>
#include <string_view>

namespace cotan::detail_ {

struct Timestamp {
  /// Since the start of 1970, in UTC where a zone is given. A time without a date is on that first day.
  double days;
  bool has_time;
};

/// Takes 2024-03-05, 2024-03, 20240305T1430, 5.3.2024, 3/5/24, 5 Mar 2024, March 5, 2024 and Mar-2024, with or without
/// a time such as 14:30, 14:30:15.5+01:00 or 2:30 PM, and such a time alone. `day_first` settles 3/5/24 and 03-05-2024.
std::optional<Timestamp> parse_timestamp(std::string_view text, bool day_first);

}  // namespace cotan::detail_
