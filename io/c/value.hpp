// A number or a vector whose arithmetic writes C. The templates of ops/math/ take it as they take the CPU's vectors, so
// the library and the exported file compute with the same formulas.
#pragma once

#include <cotan/io/c/text.hpp>
#include <cotan/ops/math/elementwise.hpp>
#include <cotan/ops/math/loop.hpp>
#include <unordered_map>

namespace cotan::c {

struct ValueType {
  DType dtype;
  int lanes = 1;
  /// Whether it is an unsigned integer of that float's size. A vector of truths is one, with all bits alike in a lane.
  bool is_bits = false;

  ValueType scalar() const { return {dtype, 1, is_bits}; }
  ValueType bits() const { return {dtype, lanes, true}; }
  /// As in "f32x16" or "u32". It ends the names of helpers.
  std::string suffix() const;
  std::string name() const;
  bool operator==(const ValueType&) const = default;
};

/// Nothing is written until a Body is asked for its name, so what no result needs costs nothing.
class Value {
 public:
  /// In the `form`, @0, @1... stand for the operands.
  Value(ValueType type, std::string form, std::vector<Value> operands = {});
  /// A name that is declared already.
  static Value variable(ValueType type, std::string name);

  Value(double number, DType dtype);
  /// These two take the dtype of the value that they meet.
  explicit Value(double number = 0);
  explicit Value(int number) : Value(static_cast<double>(number)) {}
  explicit Value(float number) : Value(number, DType::f32) {}
  explicit Value(std::uint32_t bits);

  const ValueType& type() const { return term_->type; }
  std::optional<double> number() const { return term_->number; }
  /// The same in every lane of a vector.
  Value spread(int lanes) const;
  /// Some lanes, or one as a scalar, in a float dtype.
  Value part(int first, int lanes, DType dtype) const;

 private:
  friend class Body;
  friend ValueType unify(Value& a, Value& b);

  struct Term {
    ValueType type;
    std::string form;
    std::vector<Value> operands{};
    std::optional<double> number{};
    bool is_variable = false;
    bool has_dtype = true;
  };

  explicit Value(Term term) : term_(std::make_shared<const Term>(std::move(term))) {}

  std::shared_ptr<const Term> term_;
};

// A scalar and a vector give a vector. Integers wrap round.
Value operator+(Value a, Value b);
Value operator-(Value a, Value b);
Value operator*(Value a, Value b);
Value operator/(Value a, Value b);
Value operator&(Value a, Value b);
Value operator|(Value a, Value b);
Value operator^(Value a, Value b);
Value operator<<(const Value& bits, int count);
Value operator>>(const Value& bits, int count);
Value operator<(Value a, Value b);
Value operator<=(Value a, Value b);
Value operator>(Value a, Value b);
Value operator==(Value a, Value b);
Value operator||(Value a, Value b);
Value isnan(const Value& x);
Value abs(const Value& x);
Value select(const Value& truth, Value yes, Value no);
Value fma(const Value& a, const Value& b, const Value& c);
Value cast(const Value& x, DType dtype);
/// The same bits as another type.
Value reread(const Value& x, ValueType type);
/// Truths or bytes, which are 0 or not, as a vector of truths for such floats.
Value mask_for(const Value& truth, ValueType floats);

/// The helper of this name for the type of the operands, which is that of the result too.
Value call(const std::string& helper, std::vector<Value> operands);

/// The functors that are a helper. The others are the library's own templates.
template <class Functor>
inline constexpr std::string_view helper_of;
// clang-format off
template <> inline constexpr std::string_view helper_of<functors::Exp> = "exp";
template <> inline constexpr std::string_view helper_of<functors::Expm1> = "expm1";
template <> inline constexpr std::string_view helper_of<functors::Log> = "log";
template <> inline constexpr std::string_view helper_of<functors::Log1p> = "log1p";
template <> inline constexpr std::string_view helper_of<functors::Sqrt> = "sqrt";
template <> inline constexpr std::string_view helper_of<functors::Tanh> = "tanh";
template <> inline constexpr std::string_view helper_of<functors::Sigmoid> = "sigmoid";
template <> inline constexpr std::string_view helper_of<functors::Softplus> = "softplus";
template <> inline constexpr std::string_view helper_of<functors::Erf> = "erf";
template <> inline constexpr std::string_view helper_of<functors::Sin> = "sin";
template <> inline constexpr std::string_view helper_of<functors::Cos> = "cos";
template <> inline constexpr std::string_view helper_of<functors::Pow> = "pow";
template <> inline constexpr std::string_view helper_of<functors::Atan2> = "atan2";
template <> inline constexpr std::string_view helper_of<functors::Fmod> = "fmod";
template <> inline constexpr std::string_view helper_of<functors::Floor> = "floor";
template <> inline constexpr std::string_view helper_of<functors::Nearest> = "nearbyint";
// clang-format on

Value result_of(const detail::Loop::Instruction& instruction, std::vector<Value> operands);
/// All of a loop's values, from those that it loads.
std::vector<Value> values_of(const detail::Loop& loop, std::vector<Value> loads);

/// The code of a function, in which each value is computed once.
class Body : public Code {
 public:
  /// Writes what has yet to be computed of it. An array must not change between two loads of one element in a block.
  std::string name_of(const Value& value);
  /// A new variable.
  Value declare(const Value& first);

  void open_loop(const std::string& counter, Index count);
  void open_block();
  /// Ends either.
  void close_block();

 private:
  struct Scope {
    std::unordered_map<std::shared_ptr<const Value::Term>, std::string> by_term;
    std::unordered_map<std::string, std::string> by_text;
  };

  std::vector<Scope> scopes_{1};
  Index names_ = 0;
};

}  // namespace cotan::c
