// A tensor as text.
#include <cotan/engine/tensor.hpp>

namespace cotan {
namespace {

/// Lays the elements out in nested braces, with each number as wide as the widest.
class TensorText {
 public:
  TensorText(const Tensor& tensor, const std::ostream& format) : tensor_(tensor), format_(format) {
    append(0, 0);  // which finds the widest
    width_ = tensor.rank() > 1 ? widest_ : 0;
    text_.clear();
    append(0, 0);
  }

  const std::string& text() const { return text_; }

 private:
  static constexpr Index most_elements = 1000;
  static constexpr Index edge = 3;
  static constexpr std::size_t line_width = 100;

  std::string number(Index flat) {
    std::ostringstream stream;
    stream.copyfmt(format_);
    stream.width(0);
    tensor_.dtype() == DType::i64 ? stream << tensor_.view<Index>()[flat] : stream << tensor_.at(flat);
    const std::string digits = stream.str();
    widest_ = std::max(widest_, digits.size());
    return std::string(std::max(width_, digits.size()) - digits.size(), ' ') + digits;
  }

  /// Rows start on a new line, and matrices after an empty one.
  void separate(int axis) {
    const bool is_full = text_.size() - (text_.rfind('\n') + 1) + width_ > line_width;
    const int breaks = std::max(tensor_.rank() - 1 - axis, is_full ? 1 : 0);
    text_.append(",").append(breaks, '\n').append(breaks == 0 ? 1 : axis + 1, ' ');
  }

  /// The part with this number among those that start at `axis`.
  void append(int axis, Index part) {
    if (axis == tensor_.rank()) {
      text_ += number(part);
      return;
    }
    const Index size = tensor_.size(axis);
    text_ += '{';
    for (Index i = 0; i < size; ++i) {
      if (i > 0) separate(axis);
      if (i == edge && size > 2 * edge && tensor_.size() > most_elements) {
        text_ += "...";
        i = size - edge - 1;
      } else {
        append(axis + 1, part * size + i);
      }
    }
    text_ += '}';
  }

  const Tensor& tensor_;
  const std::ostream& format_;
  std::string text_;
  std::size_t width_ = 0, widest_ = 0;
};

}  // namespace

std::ostream& operator<<(std::ostream& stream, const Tensor& tensor) {
  stream << tensor.type();
  if (tensor.size() == 0) return stream << " {}";
  const std::string text = TensorText(tensor, stream).text();
  if (tensor.rank() == 0) return stream << " {" << text << '}';
  return stream << (text.find('\n') == std::string::npos ? ' ' : '\n') << text;
}

}  // namespace cotan
