// Reading what people type into the cells of a table.
#pragma once

#include <optional>
#include <string>

namespace cotan::detail_ {

/// Without spaces at its ends, no-break ones included.
std::string_view trimmed(std::string_view text);

/// In lower case, as far as it is ASCII, with each run of spaces as one.
std::string folded(std::string_view text);
/// Likewise, but without spaces, '_', '-' and '#'.
std::string name_key(std::string_view name);

/// A finite number with this decimal mark. Its digits may be grouped in threes by the other mark, spaces or
/// apostrophes.
std::optional<double> parse_number(std::string_view text, char decimal_mark);

/// Whether it is a number with either mark.
bool is_number(std::string_view text);

/// Empty, NA, N/A, #N/A, <NA>, ?, null, nan or NaT, in any letter case.
bool is_missing(std::string_view text);

/// The same among numbers or dates, where a dash, a point, "none" and the like cannot be categories.
bool is_gap(std::string_view text);

}  // namespace cotan::detail_
