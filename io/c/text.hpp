// Pieces of C as text. In all of it, `$` stands for the prefix that keeps one exported file's names from another's.
#pragma once

#include <cotan/engine/tensor.hpp>

namespace cotan::c {

/// Lines, indented by the blocks that are open.
class Code {
 public:
  template <class... Parts>
  void line(const Parts&... parts) {
    text_ += std::string(2 * depth_, ' ') + message(parts...) + '\n';
  }

  /// Starts a block after these words.
  template <class... Parts>
  void open(const Parts&... parts) {
    line(parts..., sizeof...(parts) > 0 ? " {" : "{");
    ++depth_;
  }

  void open_loop(const std::string& counter, const auto& count) {
    open("for (int ", counter, " = 0; ", counter, " < ", count, "; ++", counter, ")");
  }

  void close(std::size_t blocks = 1);

  const std::string& text() const { return text_; }

 private:
  std::string text_;
  std::size_t depth_ = 1;  // it is a function's body
};

/// A place in an array, as a sum of counters times strides.
class Position {
 public:
  Position() = default;
  explicit Position(Index start) : start_(start) {}

  Position plus(const std::string& counter, Index stride) const;
  Position plus(Index elements) const;

  bool is_zero() const { return start_ == 0 && terms_.empty(); }
  auto operator<=>(const Position&) const = default;
  friend std::ostream& operator<<(std::ostream& stream, const Position& position);

 private:
  std::string terms_;
  Index start_ = 0;
};

/// The 16-bit floats are their bits, and a bool is a byte.
std::string type_name(DType dtype);

/// An array among the parameters of an exported function.
struct Argument {
  std::string name;
  bool is_input;
  DType dtype;
  /// For the header, as in "f32[1,steps / 2,8]".
  std::string description;

  std::string declaration() const { return (is_input ? "const " : "") + type_name(dtype) + "* " + name; }
};

/// An element that reads back with the same bits, but for a NaN's.
std::string literal(const Tensor& tensor, Index element);
std::string literal(double value, DType dtype);

/// Any bytes as the inside of a comment.
std::string comment_text(const std::string& text);

bool is_identifier(const std::string& text);
/// Whether the code has this name as a whole word.
bool mentions(std::string_view code, const std::string& name);

std::string replaced(std::string_view text, char mark, std::string_view replacement);

}  // namespace cotan::c
