#include <charconv>
#include <cmath>
#include <cotan/io/c/text.hpp>
#include <iomanip>

namespace cotan::c {
namespace {

bool is_word_letter(char letter) {
  return ('a' <= letter && letter <= 'z') || ('A' <= letter && letter <= 'Z') || ('0' <= letter && letter <= '9') ||
         letter == '_';
}

template <std::floating_point T>
std::string spelling_of(T value) {
  if (std::isnan(value)) return "NAN";
  if (std::isinf(value)) return value < 0 ? "-INFINITY" : "INFINITY";
  std::array<char, 32> digits{};
  std::string text(digits.data(), std::to_chars(digits.begin(), digits.end(), value).ptr);
  if (text.find_first_of(".e") == std::string::npos) text += ".0";
  return std::is_same_v<T, float> ? text + 'f' : text;
}

std::string spelling_of(Index value) {
  return value == std::numeric_limits<Index>::min() ? "INT64_MIN" : std::to_string(value);
}

std::string spelling_of(bool value) { return value ? "1" : "0"; }
std::string spelling_of(Half value) { return std::to_string(std::bit_cast<std::uint16_t>(value)); }
std::string spelling_of(BFloat16 value) { return std::to_string(std::bit_cast<std::uint16_t>(value)); }

}  // namespace

void Code::close(std::size_t blocks) {
  for (; blocks > 0; --blocks) {
    --depth_;
    line('}');
  }
}

Position Position::plus(const std::string& counter, Index stride) const {
  Position sum = *this;
  if (stride == 0) return sum;
  sum.terms_ += (stride < 0 ? " - " : " + ") + counter;
  if (std::abs(stride) > 1) sum.terms_ += " * " + std::to_string(std::abs(stride));
  return sum;
}

Position Position::plus(Index elements) const {
  Position sum = *this;
  sum.start_ += elements;
  return sum;
}

std::ostream& operator<<(std::ostream& stream, const Position& position) {
  if (position.start_ == 0 && position.terms_.starts_with(" + ")) return stream << position.terms_.substr(3);
  return stream << position.start_ << position.terms_;
}

std::string type_name(DType dtype) {
  constexpr std::array names{"float", "double", "uint16_t", "uint16_t", "int64_t", "uint8_t"};  // as DType has them
  return names.at(static_cast<std::size_t>(dtype));
}

std::string literal(const Tensor& tensor, Index element) {
  return on_dtype(tensor.dtype(),
                  [&]<class T>(T) { return spelling_of(reinterpret_cast<const T*>(tensor.data())[element]); });
}

std::string literal(double value, DType dtype) { return literal(full({}, value, dtype), 0); }

// A star could end the comment, and question marks and backslashes are read before comments are.
std::string comment_text(const std::string& text) {
  std::string safe;
  for (const unsigned char byte : text) {
    const bool is_plain = ' ' <= byte && byte <= '~' && std::string_view("*?\\$").find(byte) == std::string_view::npos;
    safe += is_plain ? std::string(1, byte) : message("\\x", std::hex, std::setfill('0'), std::setw(2), int{byte});
  }
  return safe;
}

bool is_identifier(const std::string& text) {
  return !text.empty() && text[0] > '9' && text[0] != '_' && std::ranges::all_of(text, is_word_letter);
}

bool mentions(std::string_view code, const std::string& name) {
  for (std::size_t at = code.find(name); at != std::string_view::npos; at = code.find(name, at + 1)) {
    const std::size_t end = at + name.size();
    if ((at == 0 || !is_word_letter(code[at - 1])) && (end == code.size() || !is_word_letter(code[end]))) return true;
  }
  return false;
}

std::string replaced(std::string_view text, char mark, std::string_view replacement) {
  std::string result;
  for (const char& letter : text) result += letter == mark ? replacement : std::string_view(&letter, 1);
  return result;
}

}  // namespace cotan::c
