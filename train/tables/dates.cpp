#include <algorithm>
#include <array>
#include <charconv>
#include <chrono>
#include <cotan/train/tables/dates.hpp>
#include <cotan/train/tables/text.hpp>
#include <vector>

namespace cotan::detail_ {
namespace {

/// A run of digits or of letters, with the marks that come before it.
struct Token {
  std::string_view marks, text;

  /// -1 unless it is a number of at most this many digits.
  int number(std::size_t digits) const {
    int value = -1;
    if (text.size() <= digits) std::from_chars(text.data(), text.data() + text.size(), value);
    return value;
  }
};

using Tokens = std::vector<Token>;

Tokens tokens_of(std::string_view text) {
  const auto take = [&](const char* letters) {
    const std::string_view run = text.substr(0, text.find_first_not_of(letters));
    text.remove_prefix(run.size());
    return run;
  };
  Tokens tokens;
  while (!text.empty()) {
    Token& token = tokens.emplace_back(Token{take(" ,./:+-"), take("0123456789")});
    if (token.text.empty()) token.text = take("abcdefghijklmnopqrstuvwxyz");
    if (token.text.empty()) return {};
  }
  return tokens;
}

/// From 1, or 0 if it is the start of none of the names.
int number_among(std::initializer_list<std::string_view> names, std::string_view word) {
  const auto* found =
      std::ranges::find_if(names, [&](std::string_view name) { return word.size() >= 3 && name.starts_with(word); });
  return found == names.end() ? 0 : static_cast<int>(found - names.begin()) + 1;
}

int month_named(const Token& token) {
  return number_among({"january", "february", "march", "april", "may", "june", "july", "august", "september", "october",
                       "november", "december"},
                      token.text);
}

std::optional<double> days_to(const Token& year, int month, int day) {
  using namespace std::chrono;
  int number = year.text.size() % 2 == 0 ? year.number(4) : -1;
  if (number < 0 || month < 0 || day < 0) return std::nullopt;
  if (year.text.size() == 2) number += number < 69 ? 2000 : 1900;  // as POSIX has it
  const year_month_day date = std::chrono::year(number) / month / day;
  return date.ok() ? std::optional<double>(sys_days(date).time_since_epoch().count()) : std::nullopt;
}

std::optional<double> parse_date(Tokens t, bool day_first) {
  std::erase_if(t, [](const Token& token) {
    return std::ranges::count(std::array{"st", "nd", "rd", "th", "t", "at"}, token.text) > 0 ||
           number_among({"monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"}, token.text) > 0;
  });
  if (t.size() != 2 && t.size() != 3) return std::nullopt;
  const auto month = [](const Token& token) { return month_named(token) > 0 ? month_named(token) : token.number(2); };
  const bool year_first = t[0].text.size() == 4 && t[0].number(4) >= 1000;
  if (t.size() == 2) {
    if (month_named(t[0]) > 0 && t[1].text.size() == 4) return days_to(t[1], month(t[0]), 1);
    return year_first && (t[1].marks == "-" || t[1].marks == "/") ? days_to(t[0], month(t[1]), 1) : std::nullopt;
  }
  if (month_named(t[0]) > 0) return days_to(t[2], month(t[0]), t[1].number(2));
  const bool is_named = month_named(t[1]) > 0;
  if (!is_named && (t[1].marks != t[2].marks || t[1].marks.find_first_of("-/.") != 0)) return std::nullopt;
  if (year_first) return days_to(t[0], month(t[1]), t[2].number(2));
  const int day = is_named || day_first || t[1].marks[0] == '.' ? 0 : 1;
  return days_to(t[2], month(t[1 - day]), t[day].number(2));
}

/// In seconds.
std::optional<double> parse_time(const Tokens& t) {
  auto next = t.begin() + 1;
  const auto after = [&](std::initializer_list<std::string_view> marks) {
    return next != t.end() && std::ranges::count(marks, next->marks) > 0 && next->number(9) >= 0 ? &*next++ : nullptr;
  };
  const auto word = [&](std::initializer_list<std::string_view> words) {
    return next != t.end() && std::ranges::count(words, next->text) > 0 ? (next++)->text : "";
  };
  const auto sixtieths = [&] {
    const Token* part = after({":"});
    return part == nullptr ? 0 : (part->text.size() == 2 ? part->number(2) : 99);
  };
  int hours = t[0].number(2);
  const int minutes = sixtieths();
  double seconds = sixtieths();
  if (hours < 0 || minutes > 59 || seconds > 60) return std::nullopt;
  if (const Token* fraction = after({".", ","}))
    seconds += parse_number("0." + std::string(fraction->text), '.').value_or(0);
  if (const std::string_view half = word({"am", "pm"}); !half.empty()) hours = hours % 12 + (half == "pm" ? 12 : 0);
  word({"z", "utc", "gmt"});
  if (const Token* zone = after({"+", "-", " +", " -"})) {
    const int ahead = zone->text.size() == 4 ? zone->number(4) / 100 * 60 + zone->number(4) % 100
                                             : zone->number(2) * 60 + sixtieths();
    seconds -= (zone->marks.back() == '+' ? 60 : -60) * ahead;
  }
  return next == t.end() ? std::optional(hours * 3600 + minutes * 60 + seconds) : std::nullopt;
}

}  // namespace

std::optional<Timestamp> parse_timestamp(std::string_view text, bool day_first) {
  if (text.size() > 64) return std::nullopt;
  std::string plain = folded(text);
  if (plain.size() >= 13 && plain.find_first_not_of("0123456789") == 8 && plain[8] == 't') {  // ISO's short form
    if (plain.size() > 14 && std::isdigit(static_cast<unsigned char>(plain[13])) != 0) plain.insert(13, ":");
    plain.insert(11, ":").insert(6, "-").insert(4, "-");
  }
  const Tokens tokens = tokens_of(plain);
  if (tokens.size() < 2 || !tokens[0].marks.empty()) return std::nullopt;
  const auto minutes = std::ranges::find(tokens, ":", &Token::marks);
  const auto time = minutes == tokens.end() ? minutes : minutes - 1;
  const bool has_date = time != tokens.begin();
  const bool has_time = time != tokens.end();
  const std::optional<double> days = has_date ? parse_date({tokens.begin(), time}, day_first) : 0;
  const std::optional<double> seconds = has_time ? parse_time({time, tokens.end()}) : 0;
  if (!days || !seconds) return std::nullopt;
  return Timestamp{*days + *seconds / 86400, has_time};
}

}  // namespace cotan::detail_
