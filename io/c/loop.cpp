// A Loop as C: one nest of `for`, with a variable for each value and no branch, so that compilers vectorize it.
#include <cotan/io/c/schedule.hpp>
#include <cotan/io/c/steps.hpp>
#include <cotan/ops/math/elementwise.hpp>

namespace cotan::c {
namespace {

using detail::Loop;
using namespace functors;

/// The expression of each functor, on the operands a, b and c. The last of those has the dtype.
struct Spelling {
  DType dtype, result;
  std::string a, b, c;

  bool is_integer() const { return dtype == DType::i64; }
  std::string number(double value) const { return literal(value, dtype); }

  /// A function of <math.h>.
  std::string math(const char* name, const std::string& arguments) const {
    return message(name, dtype == DType::f32 ? "f(" : "(", arguments, ")");
  }
  /// A function of <math.h> for which the file has a vectorizable helper in f32.
  std::string helper(const char* name, const std::string& argument) const {
    return (dtype == DType::f32 ? "$" : "") + math(name, argument);
  }

  std::string choice(const std::string& condition, const std::string& yes, const std::string& no) const {
    if (dtype == DType::f32) return message("$choose(", condition, ", ", yes, ", ", no, ")");
    return message("(", condition, " ? ", yes, " : ", no, ")");
  }

  /// Integers wrap round.
  std::string arithmetic(const std::string& x, const char* sign, const std::string& y) const {
    return is_integer() ? message("(int64_t)((uint64_t)", x, sign, "(uint64_t)", y, ")") : x + sign + y;
  }

  std::string extreme(const char* order) const {
    return choice(is_integer() ? a + order + b : message("((", a, order, b, ") | (", a, " != ", a, "))"), a, b);
  }

  std::string negated() const { return is_integer() ? arithmetic("0", " - ", a) : "-" + a; }
  std::string zero_unless_positive(const std::string& x) const { return choice(x + " <= 0", number(0), a); }

  // clang-format off
  std::string operator()(Add) const       { return arithmetic(a, " + ", b); }
  std::string operator()(Subtract) const  { return arithmetic(a, " - ", b); }
  std::string operator()(Multiply) const  { return arithmetic(a, " * ", b); }
  std::string operator()(Divide) const    { return is_integer() ? choice(b + " == 0 || " + b + " == -1", negated(), a + " / " + b) : a + " / " + b; }
  std::string operator()(Negate) const    { return negated(); }
  std::string operator()(Exp) const       { return helper("exp", a); }
  std::string operator()(Log) const       { return math("log", a); }
  std::string operator()(Sqrt) const      { return math("sqrt", a); }
  std::string operator()(Tanh) const      { return helper("tanh", a); }
  std::string operator()(Sigmoid) const   { return "$" + math("sigmoid", a); }
  std::string operator()(Abs) const       { return is_integer() ? choice(a + " > 0", a, negated()) : math("fabs", a); }
  std::string operator()(Expm1) const     { return math("expm1", a); }
  std::string operator()(Erf) const       { return math("erf", a); }
  std::string operator()(Sin) const       { return math("sin", a); }
  std::string operator()(Cos) const       { return math("cos", a); }
  std::string operator()(Pow) const       { return math("pow", a + ", " + b); }
  std::string operator()(Atan2) const     { return math("atan2", a + ", " + b); }
  std::string operator()(Fmod) const      { return math("fmod", a + ", " + b); }
  std::string operator()(Log1p) const     { return math("log1p", a); }
  std::string operator()(Floor) const     { return math("floor", a); }
  std::string operator()(Nearest) const   { return math("nearbyint", a); }
  std::string operator()(Sign) const      { return choice(a + " > 0", number(1), choice(a + " < 0", number(-1), a)); }
  std::string operator()(Relu) const      { return zero_unless_positive(a); }
  std::string operator()(Maximum) const   { return extreme(" > "); }
  std::string operator()(Minimum) const   { return extreme(" < "); }
  std::string operator()(Softplus) const  { return zero_unless_positive(a) + " + " + math("log1p", helper("exp", "-" + math("fabs", a))); }
  std::string operator()(Gate) const      { return zero_unless_positive(b); }
  std::string operator()(OtherGate) const { return choice(b + " > 0", number(0), a); }
  std::string operator()(Less) const      { return a + " < " + b; }
  std::string operator()(LessEqual) const { return a + " <= " + b; }
  std::string operator()(Equal) const     { return a + " == " + b; }
  std::string operator()(IsFinite) const  { return is_floating(dtype) ? "$" + math("finite", a) : "((void)" + a + ", 1)"; }
  std::string operator()(And) const       { return a + " & " + b; }
  std::string operator()(Or) const        { return a + " | " + b; }
  std::string operator()(Not) const       { return "!" + a; }
  std::string operator()(Select) const    { return choice(a, b, c); }
  // clang-format on

  std::string operator()(Cast) const {
    const std::string value = is_half(dtype) ? message("$from_", dtype, "(", a, ")") : a;
    if (result == DType::boolean) return value + " != 0";
    if (is_half(result)) return message("$to_", result, "((float)", value, ")");
    if (result == DType::i64 && is_floating(dtype)) return "$to_i64((double)" + value + ")";
    return "(" + type_name(result) + ")" + value;
  }
};

class LoopPrinter {
 public:
  LoopPrinter(const Loop& loop, const std::vector<Array>& inputs, const std::vector<Array>& outputs)
      : loop_(loop), shape_(loop.shape()) {
    std::vector<const Array*> totals;  // where each store goes
    auto room =
        outputs.end() - std::ranges::count_if(loop.stores, [&](const auto& own) { return is_narrow_sum(loop, own); });
    for (const Loop::Store& store : loop.stores) {
      const Array& total = *totals.emplace_back(is_narrow_sum(loop, store) ? &*room++ : &outputs[store.output]);
      if (store.combine != Loop::Combine::assign)
        set_each(total, store.combine == Loop::Combine::sum ? "0" : "-INFINITY");
    }
    for (int axis = 0; axis < shape_.size(); ++axis) code.open_loop(message("i", axis), shape_[axis]);
    for (const Loop::Load& load : loop.loads) add_load(load, inputs[load.buffer]);
    for (const Loop::Instruction& instruction : loop.instructions) add_instruction(instruction);
    for (std::size_t i = 0; i < totals.size(); ++i) add_store(loop.stores[i], *totals[i]);
    code.close(shape_.size());
    for (std::size_t i = 0; i < totals.size(); ++i) {
      if (is_narrow_sum(loop, loop.stores[i]))
        set_each(outputs[loop.stores[i].output], "(float)" + totals[i]->name + "[i]");
    }
  }

  Code code;

 private:
  void set_each(const Array& array, const std::string& value) {
    code.line("for (int i = 0; i < ", array.size, "; ++i) ", array.name, "[i] = ", value, ";");
  }

  std::string element(const Array& array, const detail::Access& access) const {
    Position position(access.start);
    const Dims strides = access.strides_over(shape_).value();
    for (int axis = 0; axis < shape_.size(); ++axis) position = position.plus(message("i", axis), strides[axis]);
    return message(array.name, "[", position, "]");
  }

  void define(DType dtype, const std::string& expression) {
    values_.push_back(message("v", values_.size()));
    code.line("const ", type_name(dtype), " ", values_.back(), " = ", expression, ";");
  }

  /// Compilers warn of sound things that are done with known integers, so only floats are written in.
  void add_load(const Loop::Load& load, const Array& array) {
    const bool is_number = array.constant && array.size == 1 && is_floating(load.dtype);
    define(load.dtype, is_number ? literal(*array.constant, 0) : element(array, load.access));
  }

  void add_instruction(const Loop::Instruction& instruction) {
    const auto operand = [&](int i) { return i < instruction.arity ? values_[instruction.operands.at(i)] : ""; };
    Spelling spelling{instruction.dtype, instruction.result, operand(0), operand(1), operand(2)};
    if (spelling.a == spelling.b && !is_floating(instruction.dtype)) {  // compilers warn of x == x
      spelling.b = message("again", values_.size());
      code.line("const ", type_name(loop_.dtype_of(instruction.operands[0])), " ", spelling.b, " = ", spelling.a, ";");
    }
    All::visit(instruction.functor, [&](auto functor) { define(instruction.result, spelling(functor)); });
  }

  void add_store(const Loop::Store& store, const Array& array) {
    const std::string place = element(array, store.access);
    const std::string& value = values_[store.value];
    if (store.combine == Loop::Combine::sum) return code.line(place, " += (double)", value, ";");
    const Spelling both{array.dtype, array.dtype, value, place, {}};
    code.line(place, " = ", store.combine == Loop::Combine::max ? both(Maximum()) : value, ";");
  }

  const Loop& loop_;
  Shape shape_;
  std::vector<std::string> values_;
};

}  // namespace

std::string print_loop(const Loop& loop, const std::vector<Array>& inputs, const std::vector<Array>& outputs) {
  return LoopPrinter(loop, inputs, outputs).code.text();
}

}  // namespace cotan::c
