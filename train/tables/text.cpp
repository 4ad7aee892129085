#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <cotan/train/tables/text.hpp>

namespace cotan::detail_ {
namespace {

constexpr std::array<std::string_view, 7> spaces{" ", "\t", "\r", "\n", "\u00a0", "\u202f", "\u2009"};

/// Removes whichever of `prefixes` the text starts with.
template <class Prefixes = std::initializer_list<std::string_view>>
bool consume(std::string_view& text, const Prefixes& prefixes) {
  const auto found = std::ranges::find_if(prefixes, [&](std::string_view prefix) { return text.starts_with(prefix); });
  if (found == prefixes.end()) return false;
  text.remove_prefix(found->size());
  return true;
}

std::string_view take_digits(std::string_view& text) {
  const std::string_view digits = text.substr(0, text.find_first_not_of("0123456789"));
  text.remove_prefix(digits.size());
  return digits;
}

bool is_among(std::string_view text, std::initializer_list<std::string_view> words) {
  const bool may_be = text.size() <= 8 && (text.empty() || text.back() > '9' || text.back() < '0');  // which is quick
  return may_be && std::ranges::count(words, folded(text)) > 0;
}

}  // namespace

std::string_view trimmed(std::string_view text) {
  while (!text.empty() && static_cast<signed char>(text.front()) <= ' ' && consume(text, spaces)) {
  }
  while (!text.empty() && static_cast<signed char>(text.back()) <= ' ') {
    const auto* space = std::ranges::find_if(spaces, [&](std::string_view suffix) { return text.ends_with(suffix); });
    if (space == spaces.end()) break;
    text.remove_suffix(space->size());
  }
  return text;
}

std::string folded(std::string_view text) {
  std::string result;
  for (text = trimmed(text); !text.empty();) {
    if (consume(text, spaces)) {
      if (!result.ends_with(' ')) result += ' ';
    } else {
      result += 'A' <= text[0] && text[0] <= 'Z' ? static_cast<char>(text[0] - 'A' + 'a') : text[0];
      text.remove_prefix(1);
    }
  }
  return result;
}

std::string name_key(std::string_view name) {
  std::string key = folded(name);
  std::erase_if(key, [](char letter) { return letter == ' ' || letter == '_' || letter == '-' || letter == '#'; });
  return key;
}

std::optional<double> parse_number(std::string_view text, char decimal_mark) {
  const bool negative = consume(text, {"-", "\u2212"});
  if (!negative) consume(text, {"+"});
  std::string plain(take_digits(text));
  const bool may_group = !plain.empty() && plain.size() <= 3 && plain[0] != '0';
  while (may_group && !text.empty() && text[0] != decimal_mark &&
         (consume(text, {".", ",", "'", "\u2019"}) || consume(text, spaces))) {
    const std::string_view group = take_digits(text);
    if (group.size() != 3) return std::nullopt;
    plain += group;
  }
  if (text.starts_with(decimal_mark)) {
    text.remove_prefix(1);
    plain += '.';
    plain += take_digits(text);
  }
  if (plain.empty() || (!text.empty() && text[0] != 'e' && text[0] != 'E')) return std::nullopt;
  plain += text;
  double value = 0;
  const auto [end, error] = std::from_chars(plain.data(), plain.data() + plain.size(), value);
  if (error != std::errc() || end != plain.data() + plain.size()) return std::nullopt;
  return negative ? -value : value;
}

bool is_number(std::string_view text) { return parse_number(text, '.') || parse_number(text, ','); }

bool is_missing(std::string_view text) {
  return is_among(text, {"", "na", "n/a", "#n/a", "<na>", "?", "null", "nan", "nat"});
}

bool is_gap(std::string_view text) {
  return is_missing(text) || is_among(text, {"-", "--", "\u2013", "\u2014", ".", "..", "none", "unknown", "missing",
                                             "n.a.", "\\n", "#div/0!", "#value!"});
}

}  // namespace cotan::detail_
