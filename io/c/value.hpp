// A number or a vector whose arithmetic writes C. The templates of ops/math/ take it as they take the CPU's vectors, so
// the library and the exported file compute with the same formulas.
#pragma once

#include <cotan/io/c/text.hpp>
#include <memory>
#include <optional>
#include <unordered_map>

namespace cotan::c {

struct ValueType {
  DType dtype;
  int lanes = 1;
  /// Whether it is an unsigned integer of that float's size. A vector of truths is one, with all bits alike in a lane.
  bool is_bits = false;

  ValueType scalar() const { return {dtype, 1, is_bits}; }
  ValueType bits() const { return {dtype, lanes, true}; }
  Index bytes() const { return lanes * size_of(dtype); }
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
  /// The first or the second half of the lanes.
  Value half(int which) const;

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
Value operator!=(Value a, Value b);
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

/// That of the one with the most lanes.
ValueType widest_type(const std::vector<Value>& values);
/// The helper of this name for the type of the operands, which is that of the result too.
Value call(const std::string& helper, std::vector<Value> operands);

/// The code of a function, in which each value is computed once.
class Body : public Code {
 public:
  /// Writes what has yet to be computed of it. An array must not change between two loads of one element in a block.
  std::string name_of(const Value& value);
  /// Writes them level by level, so that a processor finds work at hand while each waits for its last result.
  void interleave(const std::vector<Value>& values);
  bool has(const Value& value) const { return scopes_.back().by_term.contains(value.term_); }
  /// A new variable.
  Value declare(const Value& first);

  void open_loop(const std::string& counter, Index count);
  void open_block(const std::string& words = "");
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
