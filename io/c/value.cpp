#include <cotan/io/c/value.hpp>
#include <cotan/io/detail/list.hpp>
#include <map>

namespace cotan::c {

std::string ValueType::suffix() const {
  const bool is_unsigned = is_bits || dtype == DType::boolean;
  return (is_unsigned ? message("u", 8 * size_of(dtype)) : message(dtype)) + (lanes > 1 ? message("x", lanes) : "");
}

std::string ValueType::name() const {
  if (lanes > 1) return "$" + suffix();
  return is_bits ? message("uint", 8 * size_of(dtype), "_t") : type_name(dtype);
}

Value::Value(ValueType type, std::string form, std::vector<Value> operands)
    : Value(Term{type, std::move(form), std::move(operands)}) {}
Value::Value(double number, DType dtype) : Value(Term{{dtype}, literal(number, dtype), {}, number}) {}
Value::Value(double number) : Value(Term{{DType::f64}, literal(number, DType::f64), {}, number, false, false}) {}
Value::Value(std::uint32_t bits) : Value(Term{{DType::f32, 1, true}, message("0x", std::hex, bits, "u"), {}, bits}) {}

Value Value::variable(ValueType type, std::string name) {
  return Value(Term{.type = type, .form = std::move(name), .is_variable = true});
}

Value Value::spread(int lanes) const {
  const ValueType all{type().dtype, lanes, type().is_bits};
  return lanes == type().lanes ? *this : Value(all, "$all_" + all.suffix() + "(@0)", {*this});
}

Value Value::half(int which) const {
  if (type().lanes == 2) return {type().scalar(), message("@0[", which, "]"), {*this}};
  return {{type().dtype, type().lanes / 2}, message("$half_", type().suffix(), "(@0, ", which, ")"), {*this}};
}

/// Gives a number the dtype of the other value, and returns the type of a result.
ValueType unify(Value& a, Value& b) {
  if (!a.term_->has_dtype) a = Value(*a.number(), b.type().dtype);
  if (!b.term_->has_dtype) b = Value(*b.number(), a.type().dtype);
  return a.type().lanes > 1 ? a.type() : b.type();
}

namespace {

constexpr ValueType truth_type{DType::boolean};

Value arithmetic(Value a, const std::string& sign, Value b) {
  const ValueType type = unify(a, b);
  const bool wraps = type.dtype == DType::i64;
  return {type, wraps ? "(int64_t)((uint64_t)@0 " + sign + " (uint64_t)@1)" : "@0 " + sign + " @1", {a, b}};
}

Value comparison(Value a, const std::string& sign, Value b) {
  const ValueType type = unify(a, b);
  if (type.lanes == 1) return {truth_type, "@0 " + sign + " @1", {a, b}};
  return {type.bits(), message("(", type.bits().name(), ")(@0 ", sign, " @1)"), {a, b}};
}

}  // namespace

Value operator+(Value a, Value b) { return arithmetic(std::move(a), "+", std::move(b)); }
Value operator-(Value a, Value b) { return arithmetic(std::move(a), "-", std::move(b)); }
Value operator*(Value a, Value b) { return arithmetic(std::move(a), "*", std::move(b)); }
Value operator&(Value a, Value b) { return arithmetic(std::move(a), "&", std::move(b)); }
Value operator|(Value a, Value b) { return arithmetic(std::move(a), "|", std::move(b)); }
Value operator^(Value a, Value b) { return arithmetic(std::move(a), "^", std::move(b)); }
Value operator<<(const Value& bits, int count) { return {bits.type(), message("@0 << ", count), {bits}}; }
Value operator>>(const Value& bits, int count) { return {bits.type(), message("@0 >> ", count), {bits}}; }
Value operator<(Value a, Value b) { return comparison(std::move(a), "<", std::move(b)); }
Value operator<=(Value a, Value b) { return comparison(std::move(a), "<=", std::move(b)); }
Value operator>(Value a, Value b) { return comparison(std::move(a), ">", std::move(b)); }
Value operator==(Value a, Value b) { return comparison(std::move(a), "==", std::move(b)); }
Value operator!=(Value a, Value b) { return comparison(std::move(a), "!=", std::move(b)); }
Value operator||(Value a, Value b) { return std::move(a) | std::move(b); }
Value isnan(const Value& x) { return comparison(x, "!=", x); }

Value operator/(Value a, Value b) {
  const ValueType type = unify(a, b);
  if (type.dtype != DType::i64) return arithmetic(a, "/", b);
  return {type, "@1 == 0 || @1 == -1 ? @2 : @0 / @1", {a, b, a * Value(-1)}};
}

Value abs(const Value& x) {
  return x.type().dtype == DType::i64 ? select(x > Value(0), x, x * Value(-1)) : call("fabs", {x});
}

Value select(const Value& truth, Value yes, Value no) {
  ValueType type = unify(yes, no);
  type.lanes = std::max(type.lanes, truth.type().lanes);
  const std::vector both{yes.spread(type.lanes), no.spread(type.lanes)};
  if (truth.type().lanes == 1) return {type, "@0 ? @1 : @2", {truth, both[0], both[1]}};
  return {type, "$select_" + type.suffix() + "(@0, @1, @2)", {mask_for(truth, type), both[0], both[1]}};
}

Value fma(const Value& a, const Value& b, const Value& c) { return call("fma", {a, b, c}); }

Value cast(const Value& x, DType dtype) {
  const ValueType& from = x.type();
  const bool is_truth = from.is_bits || from.dtype == DType::boolean;
  if (dtype == (is_truth ? DType::boolean : from.dtype)) return x;
  if (is_half(from.dtype)) return cast({{DType::f32}, message("$from_", from.dtype, "(@0)"), {x}}, dtype);
  if (dtype == DType::boolean) return comparison(x, "!=", Value(0));
  if (from.lanes > 1 && is_truth) return select(x, Value(1, dtype), Value(0));
  if (const ValueType to{dtype, from.lanes}; from.lanes > 1)
    return {to,
            dtype == DType::f64 ? "$widen_" + from.suffix() + "(@0)" : "__builtin_convertvector(@0, " + to.name() + ")",
            {x}};
  if (is_half(dtype)) return {{dtype}, message("$to_", dtype, "((float)@0)"), {x}};
  const bool saturates = dtype == DType::i64 && !is_truth;
  return {{dtype}, saturates ? "$to_i64((double)@0)" : "(" + type_name(dtype) + ")@0", {x}};
}

Value reread(const Value& x, ValueType type) {
  if (x.number() && type.is_bits && type.dtype == DType::f32)
    return Value(std::bit_cast<std::uint32_t>(static_cast<float>(*x.number())));
  return {type, (type.lanes > 1 ? "(" + type.name() + ")" : "$as_" + type.suffix()) + "(@0)", {x}};
}

Value mask_for(const Value& truth, ValueType floats) {
  const ValueType mask = floats.bits();
  if (truth.type() == mask) return truth;
  if (truth.type().lanes == 1)
    return Value(mask.scalar(), "0 - (" + mask.scalar().name() + ")@0", {truth}).spread(mask.lanes);
  return {mask, message("(", mask.name(), ")(__builtin_convertvector(@0, ", mask.name(), ") != 0)"), {truth}};
}

ValueType widest_type(const std::vector<Value>& values) {
  return std::ranges::max(values, {}, [](const Value& x) { return x.type().lanes; }).type();
}

Value call(const std::string& helper, std::vector<Value> operands) {
  const ValueType type = widest_type(operands);
  std::vector<std::string> list;
  for (Value& operand : operands) {
    list.push_back(message("@", list.size()));
    operand = operand.spread(type.lanes);
  }
  return {type, message("$", helper, "_", type.suffix(), "(", detail_::join_list(list), ")"), std::move(operands)};
}

std::string Body::name_of(const Value& value) {
  const Value::Term& term = *value.term_;
  if (term.number || term.is_variable) return term.form;
  for (const Scope& scope : scopes_) {
    if (const auto known = scope.by_term.find(value.term_); known != scope.by_term.end()) return known->second;
  }
  std::vector<std::string> operands;
  operands.reserve(term.operands.size());
  for (const Value& operand : term.operands) operands.push_back(name_of(operand));
  std::string text;
  for (auto letter = term.form.begin(); letter != term.form.end(); ++letter)
    text += *letter == '@' ? operands.at(*++letter - '0') : std::string(1, *letter);

  const std::string key = term.type.name() + text;
  const bool may_change = std::ranges::any_of(term.operands, [](const Value& x) { return x.term_->is_variable; });
  std::string& name = scopes_.back().by_term[value.term_];
  for (const Scope& scope : scopes_) {
    if (const auto known = scope.by_text.find(key); known != scope.by_text.end() && !may_change)
      return name = known->second;
  }
  name = scopes_.back().by_text[key] = message("v", names_++);
  line("const ", term.type.name(), " ", name, " = ", text, ";");
  return name;
}

void Body::interleave(const std::vector<Value>& values) {
  std::unordered_map<const Value::Term*, int> levels;
  std::multimap<int, Value> in_order;
  const auto level_of = [&](const auto& self, const Value& value) -> int {
    if (const auto known = levels.find(value.term_.get()); known != levels.end()) return known->second;
    int level = 0;
    for (const Value& operand : value.term_->operands) level = std::max(level, self(self, operand));
    if (value.type().lanes > 1 && value.term_->operands.empty()) level = 1;
    if (level > 0) in_order.emplace(++level, value);  // scalars, constants and loads wait until they are needed
    return levels[value.term_.get()] = level;
  };
  for (const Value& value : values) level_of(level_of, value);
  for (const auto& [level, value] : in_order) {
    if (!value.term_->operands.empty()) name_of(value);
  }
  for (const Value& value : values) name_of(value);
}

Value Body::declare(const Value& first) {
  const std::string from = name_of(first);
  const std::string name = message("sum", names_++);
  line(first.type().name(), " ", name, " = ", from, ";");
  return Value::variable(first.type(), name);
}

void Body::open_loop(const std::string& counter, Index count) {
  Code::open_loop(counter, count);
  scopes_.emplace_back();
}

void Body::open_block(const std::string& words) {
  words.empty() ? open() : open(words);
  scopes_.emplace_back();
}

void Body::close_block() {
  close();
  scopes_.pop_back();
}

}  // namespace cotan::c
