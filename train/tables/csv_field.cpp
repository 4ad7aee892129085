// Apart from the reader, which a program that only writes its history need not link.
#include <cotan/train/tables/csv.hpp>
#include <cotan/train/tables/text.hpp>

namespace cotan {

std::string csv_field(std::string_view text) {
  const bool formula = text.find_first_of("=+-@\t\r") == 0 && !detail_::parse_number(text, '.');
  if (!formula && text.find_first_of("\",;\t\r\n") == std::string_view::npos) return std::string(text);
  std::string field = formula ? "\"'" : "\"";
  for (const char letter : text) field.append(letter == '"' ? 2 : 1, letter);
  return field + '"';
}

}  // namespace cotan
