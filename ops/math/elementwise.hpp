// The arithmetic of each elementwise op, written once for V: a vector of the CPU, or one number of a GPU's thread. A
// vector's functions are found through its namespace. The gradients are in ops/elementwise.cpp and ops/logic.cpp.
#pragma once

#include <cmath>
#include <cotan/config.hpp>
#include <cstddef>
#include <cstdint>
#include <numbers>
#include <type_traits>

namespace cotan::functors {

using std::abs, std::cos, std::erf, std::exp, std::expm1, std::floor, std::isnan, std::log, std::log1p, std::nearbyint,
    std::sin, std::sqrt, std::tanh;

template <class T>
  requires std::is_arithmetic_v<T>
COTAN_SHARED T select(bool mask, T a, T b) {
  return mask ? a : b;
}

// The vector library's exp overflows and underflows too early, its log misreads f64 denormals, and its erf of a huge
// f64 is NaN. These keep each argument where the library is right.

template <class V>
COTAN_SHARED V full_exp(V x) {
  const auto far = abs(x) > V(80);
  const V root = exp(select(far, x * V(0.5), x));
  return select(far, root * root, root);
}

template <class V>
COTAN_SHARED V full_expm1(V x) {
  const auto far = x > V(80);  // where the 1 is lost anyway
  const V root = expm1(select(far, x * V(0.5), x));
  return select(far, root * root, root);
}

template <class V>
COTAN_SHARED V full_log(V x) {
  const auto tiny = x < V(0x1p-120);
  return log(select(tiny, x * V(0x1p64), x)) - select(tiny, V(64 * std::numbers::ln2), V(0));
}

template <class V>
COTAN_SHARED V full_log1p(V x) {
  return select(abs(x) < V(0x1p-60) || isnan(x), x, log1p(x));
}

template <class V>
COTAN_SHARED V full_erf(V x) {
  return erf(select(x > V(8), V(8), select(x < V(-8), V(-8), x)));
}

template <class V>
COTAN_SHARED V sigmoid(V x) {
  const V small = full_exp(-abs(x));
  return select(x < V(0), small, V(1)) / (V(1) + small);
}

/// The dtypes of a functor's operands and of its result.
enum class Signature : std::uint8_t {
  floats,     ///< f32 or f64 for all
  numbers,    ///< or i64
  predicate,  ///< any dtype that is computed in, to bool
  masks,      ///< bool for all
  select,     ///< a bool, and then like the result
  cast,       ///< any dtype to any other
};

template <int Arity, Signature Dtypes = Signature::floats>
struct Takes {
  static constexpr int arity = Arity;
  static constexpr Signature signature = Dtypes;
  /// Whether V is only ever a single number, because the vector library's function is wrong at the edges.
  static constexpr bool by_lane = false;
  /// Roughly how many additions it takes as long as.
  static constexpr int cost = 1;
};

template <int Arity>
struct Slow : Takes<Arity> {
  static constexpr int cost = 8;
};

// Negate multiplies, because the vector library's AVX-512 minus takes x from 0, which never gives -0.
// clang-format off
struct Add      : Takes<2, Signature::numbers> { template <class V> COTAN_SHARED V operator()(V a, V b) const { return a + b; } };
struct Subtract : Takes<2, Signature::numbers> { template <class V> COTAN_SHARED V operator()(V a, V b) const { return a - b; } };
struct Multiply : Takes<2, Signature::numbers> { template <class V> COTAN_SHARED V operator()(V a, V b) const { return a * b; } };
struct Divide   : Takes<2, Signature::numbers> { template <class V> COTAN_SHARED V operator()(V a, V b) const { return a / b; } };
struct Negate   : Takes<1, Signature::numbers> { template <class V> COTAN_SHARED V operator()(V x) const { return x * V(-1); } };
struct Exp      : Slow<1>        { template <class V> COTAN_SHARED V operator()(V x) const { return full_exp(x); } };
struct Log      : Slow<1>        { template <class V> COTAN_SHARED V operator()(V x) const { return full_log(x); } };
struct Sqrt     : Takes<1>       { template <class V> COTAN_SHARED V operator()(V x) const { return sqrt(x); } };
struct Tanh     : Slow<1>        { template <class V> COTAN_SHARED V operator()(V x) const { return tanh(x); } };
struct Sigmoid  : Slow<1>        { template <class V> COTAN_SHARED V operator()(V x) const { return sigmoid(x); } };

struct Abs      : Takes<1, Signature::numbers> { template <class V> COTAN_SHARED V operator()(V x) const { return abs(x); } };
struct Expm1    : Slow<1>        { template <class V> COTAN_SHARED V operator()(V x) const { return full_expm1(x); } };
struct Erf      : Slow<1>        { template <class V> COTAN_SHARED V operator()(V x) const { return full_erf(x); } };
struct Sin      : Slow<1>        { template <class V> COTAN_SHARED V operator()(V x) const { return sin(x); } };
struct Cos      : Slow<1>        { template <class V> COTAN_SHARED V operator()(V x) const { return cos(x); } };
struct Pow      : Slow<2>        { template <class V> COTAN_SHARED V operator()(V a, V b) const { return std::pow(a, b); }
                                   static constexpr bool by_lane = true; };
struct Atan2    : Slow<2>        { template <class V> COTAN_SHARED V operator()(V y, V x) const { return std::atan2(y, x); } };
struct Fmod     : Slow<2>        { template <class V> COTAN_SHARED V operator()(V a, V b) const { return std::fmod(a, b); }
                                   static constexpr bool by_lane = true; };
struct Log1p    : Slow<1>        { template <class V> COTAN_SHARED V operator()(V x) const { return full_log1p(x); } };
struct Floor    : Takes<1>       { template <class V> COTAN_SHARED V operator()(V x) const { return floor(x); } };
struct Nearest  : Takes<1>       { template <class V> COTAN_SHARED V operator()(V x) const { return nearbyint(x); } };
struct Sign     : Takes<1, Signature::numbers> {
  template <class V> COTAN_SHARED V operator()(V x) const { return select(x > V(0), V(1), select(x < V(0), V(-1), x)); } };
// These select rather than call max and min, which lose NaN.
struct Relu    : Takes<1> { template <class V> COTAN_SHARED V operator()(V x) const { return select(x <= V(0), V(0), x); } };
struct Maximum : Takes<2, Signature::numbers> {
  template <class V> COTAN_SHARED V operator()(V a, V b) const { return select(a > b || isnan(a), a, b); } };
struct Minimum : Takes<2, Signature::numbers> {
  template <class V> COTAN_SHARED V operator()(V a, V b) const { return select(a < b || isnan(a), a, b); } };

struct Softplus : Slow<1>  { template <class V> COTAN_SHARED V operator()(V x) const { return Relu()(x) + log1p(full_exp(-abs(x))); } };
/// g where y is positive, which is the gradient of ReLU, and g where it is not.
struct Gate : Takes<2> { template <class V> COTAN_SHARED V operator()(V g, V y) const { return select(y <= V(0), V(0), g); } };
struct OtherGate : Takes<2> { template <class V> COTAN_SHARED V operator()(V g, V y) const { return select(y > V(0), V(0), g); } };

// These take single numbers on the CPU too, and of any dtype.
struct Less      : Takes<2, Signature::predicate> {
  template <class T> COTAN_SHARED bool operator()(T a, T b) const { return a < b; } };
struct LessEqual : Takes<2, Signature::predicate> {
  template <class T> COTAN_SHARED bool operator()(T a, T b) const { return a <= b; } };
struct Equal     : Takes<2, Signature::predicate> {
  template <class T> COTAN_SHARED bool operator()(T a, T b) const { return a == b; } };
struct And       : Takes<2, Signature::masks> {
  template <class T> COTAN_SHARED bool operator()(T a, T b) const { return a && b; } };
struct Or        : Takes<2, Signature::masks> {
  template <class T> COTAN_SHARED bool operator()(T a, T b) const { return a || b; } };
struct Not       : Takes<1, Signature::masks> { template <class T> COTAN_SHARED bool operator()(T x) const { return !x; } };
struct IsFinite  : Takes<1, Signature::predicate> {
  template <class T> COTAN_SHARED bool operator()(T x) const { return std::isfinite(1.0 * x); } };
struct Cast      : Takes<1, Signature::cast> { template <class T> COTAN_SHARED T operator()(T x) const { return x; } };
struct Select    : Takes<3, Signature::select> {
  template <class T> COTAN_SHARED T operator()(bool m, T a, T b) const { return m ? a : b; } };
// clang-format on

/// A functor on i64. Integers wrap round, which only unsigned arithmetic may do. A guard has refused a divisor of 0.
template <class Functor>
struct OnIntegers : Takes<Functor::arity> {
  COTAN_SHARED std::int64_t operator()(std::int64_t a) const {
    if constexpr (std::is_same_v<Functor, Sign>) return Sign()(a);
    return std::is_same_v<Functor, Abs> && a > 0 ? a : static_cast<std::int64_t>(-static_cast<std::uint64_t>(a));
  }

  COTAN_SHARED std::int64_t operator()(std::int64_t a, std::int64_t b) const {
    if constexpr (std::is_same_v<Functor, Divide>) return b == 0 || b == -1 ? OnIntegers<Negate>()(a) : a / b;
    if constexpr (std::is_same_v<Functor, Maximum>) return a > b ? a : b;
    if constexpr (std::is_same_v<Functor, Minimum>) return a < b ? a : b;
    if constexpr (std::is_same_v<Functor, Add> || std::is_same_v<Functor, Subtract> ||
                  std::is_same_v<Functor, Multiply>)
      return static_cast<std::int64_t>(Functor()(static_cast<std::uint64_t>(a), static_cast<std::uint64_t>(b)));
  }
};

template <class... Functors>
struct List {
  static constexpr std::size_t size = sizeof...(Functors);

  /// Calls `function` with the functor at that position.
  template <class Function>
  COTAN_SHARED static void visit(std::size_t wanted, const Function& function) {
    std::size_t position = 0;
    (void)((position++ == wanted && (function(Functors()), true)) || ...);
  }

  template <class Wanted>
  static consteval std::size_t position() {
    std::size_t before = 0;
    const bool found = ((std::is_same_v<Functors, Wanted> || (++before, false)) || ...);
    return found ? before : throw "add the functor to `All`";
  }
};

/// Each back end builds a loop for each of these.
using All = List<Add, Subtract, Multiply, Divide, Negate, Exp, Log, Sqrt, Tanh, Sigmoid, Abs, Expm1, Erf, Sin, Cos, Pow,
                 Atan2, Fmod, Log1p, Floor, Nearest, Sign, Relu, Maximum, Minimum, Softplus, Gate, OtherGate, Less,
                 LessEqual, Equal, IsFinite, And, Or, Not, Select, Cast>;

}  // namespace cotan::functors
