// The functions that networks spend their time in: all for f32, and those of an exponential for f64 too. They have no
// branch, are within 3 ulp with or without a fused multiply-add, and overflow only where their result does.
//
// `Machine` gives the types `Floats` (of its `Number`) and `Bits` (of an unsigned integer as wide), `bits_of` and
// `from_bits` between them, and `at_most` and `at_least`, which keep NaN. With vectors these are the CPU's kernels, and
// with text they are the exported C.
#pragma once

#include <cotan/ops/math/elementwise.hpp>
#include <limits>

namespace cotan::functors {

/// The formulas of sin and cos hold up to this size.
inline constexpr float largest_angle = 8192;

template <class Machine>
class Formulas : Machine {
  using V = typename Machine::Floats;
  using Bits = typename Machine::Bits;
  using Machine::at_least, Machine::at_most, Machine::bits_of, Machine::from_bits;
  using Number = typename Machine::Number;
  static constexpr bool is_f32 = std::is_same_v<Number, float>;
  using Word = std::conditional_t<is_f32, std::uint32_t, std::uint64_t>;

 public:
  static V of(Exp /*exp*/, V x) { return bounded_exp(at_most(x, is_f32 ? 177 : 1400)); }

  /// 2^n can overflow where the result does not, so this is twice its half.
  static V of(Expm1 /*expm1*/, V x) {
    const Exponential e(at_most(at_least(x, -80), is_f32 ? 89 : 710), unit_exponent - 1);
    return with_sign_of(x, fma(e.scale(), e.rest, e.scale() - V(0.5F)) * V(2.0F));
  }

  /// 1 / (1 + e^-x), or below 0 the same times e^x / e^x.
  static V of(Sigmoid /*sigmoid*/, V x) {
    const V small = bounded_exp(minus_size(x));
    return by_bit(bits_of(x) >> sign_bit, small, V(1.0F)) / (V(1.0F) + small);
  }

  /// (e^2x - 1) / (e^2x + 1)
  static V of(Tanh /*tanh*/, V x) {
    const Exponential e(at_most(abs(x), is_f32 ? 10 : 20), unit_exponent, 2);
    const V scale = e.scale();
    return fma(scale, e.rest, scale - V(1.0F)) / fma(negated_by(x, scale), e.rest, negated_by(x, scale + V(1.0F)));
  }

  /// Minimax fits: below 1 of erf(x) / x in x^2, and from there to 4 of log(1 - erf(x)) in x - 1.
  static V of(Erf /*erf*/, V x)
    requires is_f32
  {
    const V size = at_most(abs(x), 4);
    const V near = size * polynomial(size * size, -5.63137466e-4F, 4.91754059e-3F, -0.0267113037F, 0.112801798F,
                                     -0.37612325F, 1.12837911F);
    const Exponential e(polynomial(size - V(1.0F), -1.15043565e-3F, 9.02605336e-3F, -0.0410259627F, -0.843226969F,
                                   -2.63895845F, -1.84960556F),
                        127);
    return negated_by(x, select(size < V(1.0F), near, V(1.0F) - fma(e.scale(), e.rest, e.scale())));
  }

  /// x = 2^n (1 + f), with 1 + f between the square roots of 1/2 and 2. The polynomial is a minimax fit.
  static V of(Log /*log*/, V x)
    requires is_f32
  {
    constexpr float infinity = std::numeric_limits<float>::infinity();
    constexpr std::uint32_t root_of_half = 0x3f3504f3;
    const auto is_denormal = abs(x) < V(0x1p-126F);
    const Bits bits = bits_of(x * select(is_denormal, V(0x1p23F), V(1.0F))) + Bits(0x3f800000 - root_of_half);
    const V n = from_bits((bits >> 23) | bits_of(V(0x1p23F))) - select(is_denormal, V(0x1p23F + 150), V(0x1p23F + 127));
    const V f = from_bits((bits & Bits(0x7fffffU)) + Bits(root_of_half)) - V(1.0F);
    const V rest = polynomial(f, 0.0870043486F, -0.142674863F, 0.149147689F, -0.16577585F, 0.199630633F, -0.250013381F,
                              0.333339095F, -0.5F);
    const V y = fma(n, V(ln2_high), fma(f * f, rest, n * V(ln2_low)) + f);
    const V nothing = select(x == V(0.0F), V(-infinity), V(std::numeric_limits<float>::quiet_NaN()));
    return select(x > V(0.0F), select(x == V(infinity), x, y), nothing);
  }

  /// Makes up for what rounding 1 + x loses, where that matters.
  static V of(Log1p /*log1p*/, V x)
    requires is_f32
  {
    const V small = at_most(at_least(x, -0.5F), 2);
    const V sum = V(1.0F) + small;
    return with_sign_of(x, of(Log(), V(1.0F) + x) + (small - (sum - V(1.0F))) / sum);
  }

  /// max(x, 0) + log(1 + t) with t = e^-|x|, by a minimax fit of (log(1 + t) - t) / t^2 up to 1.
  static V of(Softplus /*softplus*/, V x)
    requires is_f32
  {
    const V t = bounded_exp(minus_size(x));
    const V rest = polynomial(t, -0.00331846857F, 0.0202045683F, -0.057664413F, 0.106805526F, -0.153553948F,
                              0.196953997F, -0.249585867F, 0.33330512F, -0.499999315F);
    return Relu()(x) + fma(t * rest, t, t);
  }

  static V of(Sin /*sin*/, V x)
    requires is_f32
  {
    return negated_by(x, sine(abs(x), 0));
  }
  static V of(Cos /*cos*/, V x)
    requires is_f32
  {
    return sine(abs(x), 1);
  }

 private:
  static constexpr int sign_bit = 8 * sizeof(Number) - 1;
  static constexpr int fraction_bits = std::numeric_limits<Number>::digits - 1;
  static constexpr Word sign = Word{1} << sign_bit;
  /// What the bits of 1 have for an exponent.
  static constexpr Number unit_exponent = std::numeric_limits<Number>::max_exponent - 1;
  /// Adding it rounds to an integer, which is then in the low bits.
  static constexpr Number whole = is_f32 ? 0x1.8p23 : 0x1.8p52;
  /// The first is so short that its product with an exponent is exact.
  static constexpr Number ln2_high = is_f32 ? 0x1.63p-1 : 0x1.62e42feep-1;
  static constexpr auto ln2_low = static_cast<Number>(is_f32 ? std::numbers::ln2 - ln2_high : 0x1.a39ef35793c76p-33);

  static V minus_size(V x) { return from_bits(bits_of(x) | Bits(sign)); }
  static V negated_by(V x, V y) { return from_bits(bits_of(y) ^ (bits_of(x) & Bits(sign))); }
  static V with_sign_of(V x, V y) { return negated_by(x, abs(y)); }

  /// Unlike a comparison, it cannot trap.
  static V by_bit(Bits bit, V one, V zero) {
    return from_bits(bits_of(one) ^ ((bits_of(one) ^ bits_of(zero)) & (bit - Bits(Word{1}))));
  }

  /// The coefficients are from the highest.
  static V polynomial(V x, Number highest, auto... others) {
    V sum(highest);
    ((sum = fma(sum, x, V(others))), ...);
    return sum;
  }

  /// e^(rate x) = 2^n (1 + rest), for a rate of 1 or 2. The low bits of `exponent` are n + bias.
  struct Exponential {
    Exponential(V x, Number bias, Number rate = 1) {
      const V rounded = fma(x, V(rate * std::numbers::log2e_v<Number>), V(whole + bias));
      exponent = bits_of(rounded);
      n = rounded - V(whole + bias);
      const V r = fma(n, V(-ln2_low), fma(n, V(-ln2_high), rate == 1 ? x : x + x));
      const V square = r * r;  // in terms that do not wait for each other
      if constexpr (is_f32) {  // a minimax fit
        const V high = fma(V(0.00138982292F), square, polynomial(r, 0.00836605765F, 0.0416668542F));
        rest = fma(fma(high, square, polynomial(r, 0.16666548F, 0.5F)), square, r);
      } else {  // Taylor's series
        const V odd =
            polynomial(square, 1 / 6227020800.0, 1 / 39916800.0, 1 / 362880.0, 1 / 5040.0, 1 / 120.0, 1 / 6.0);
        const V even = polynomial(square, 1 / 479001600.0, 1 / 3628800.0, 1 / 40320.0, 1 / 720.0, 1 / 24.0, 0.5);
        rest = fma(fma(odd, r, even), square, r);
      }
    }

    V scale() const { return from_bits(exponent << fraction_bits); }

    Bits exponent;
    V n, rest;
  };

  /// For x up to the bound in `Exp`. 2^n may be out of range, so it comes in two factors. At the limits those are 0 and
  /// infinity.
  static V bounded_exp(V x) {
    const Exponential e(at_least(x, is_f32 ? -176 : -1400), 2 * unit_exponent);
    if constexpr (requires { Machine::times_power_of_two(x, x); }) {
      return Machine::times_power_of_two(V(1.0F) + e.rest, e.n);
    } else {
      const Bits half = e.exponent >> 1;
      const V first = from_bits(half << fraction_bits);
      return fma(first, e.rest, first) * from_bits((e.exponent - half) << fraction_bits);
    }
  }

  /// sin(x + quarters pi/2), by minimax fits up to pi/4. Each part of pi/2 but the last has an exact product with k.
  static V sine(V x, float quarters) {
    const V rounded = fma(x, V(2 * std::numbers::inv_pi_v<float>), V(whole + quarters));
    const V k = rounded - V(whole + quarters);
    for (const float part : {0x1.92p0F, 0x1.fb4p-12F, 0x1.444p-24F, 0x1.68c234p-39F}) x = fma(k, V(-part), x);
    const V square = x * x;
    const V odd = fma(x * square, polynomial(square, -0.000195136236F, 0.00833214913F, -0.166666538F), x);
    const V even = polynomial(square, 2.44312614e-05F, -0.00138873002F, 0.0416666456F, -0.5F, 1.0F);
    return negated_by(from_bits(bits_of(rounded) << 30), by_bit(bits_of(rounded) & Bits(1U), even, odd));
  }
};

/// Whether `Formulas` has the functor.
template <class Functor, class Machine>
concept HasFormula = requires(typename Machine::Floats x) { Formulas<Machine>::of(Functor(), x); };

template <class Functor>
inline constexpr bool is_periodic = std::is_same_v<Functor, Sin> || std::is_same_v<Functor, Cos>;

}  // namespace cotan::functors
