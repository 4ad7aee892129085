// The C that steps call. Each helper may call those before it. exp, tanh and sigmoid for f32 are written out, since a
// call into the C library would keep a loop from being vectorized. Where the argument is out of range they compute with
// 0, so that no discarded value can trap. They test the range on the side, because a recurrence waits for each
// instruction on the way.
#include <cotan/io/c/steps.hpp>

namespace cotan::c {
namespace {

constexpr std::array helpers{
    R"(static inline float $fmaf(float a, float b, float c) {
#ifdef FP_FAST_FMAF
  return fmaf(a, b, c);
#else
  return a * b + c;
#endif
})",
    R"(static inline double $fma(double a, double b, double c) {
#ifdef FP_FAST_FMA
  return fma(a, b, c);
#else
  return a * b + c;
#endif
})",
    R"(static inline uint32_t $word(float x) {
  uint32_t word;
  memcpy(&word, &x, sizeof word);
  return word;
})",
    R"(static inline float $float(uint32_t word) {
  float x;
  memcpy(&x, &word, sizeof x);
  return x;
})",
    R"(/* Without a branch, which would keep a loop from being vectorized. */
static inline float $choose(int condition, float yes, float no) {
  const uint32_t mask = 0u - (uint32_t)condition;
  return $float(($word(yes) & mask) | ($word(no) & ~mask));
})",
    R"(/* By its bits, so that the check outlives -ffast-math. */
static inline int $finitef(float x) { return ($word(x) & 0x7f800000u) != 0x7f800000u; })",
    R"(static inline int $finite(double x) {
  uint64_t word;
  memcpy(&word, &x, sizeof word);
  return (word >> 52 & 0x7ff) != 0x7ff;
})",
    R"(/* Whether |x| > size, or x is NaN. By its bits, since a comparison of floats can trap. */
static inline int $beyond(float x, float size) { return (int32_t)($word(x) & 0x7fffffffu) > (int32_t)$word(size); })",
    R"(static inline float $unless_nan(float x, float value) { return $choose($beyond(x, $float(0x7f800000u)), x, value); })",
    R"(/* The whole number nearest to 4 x rate. Adding 2^21 + 2^20 rounds it, and leaves it in the low bits. */
static inline int32_t $nearest(float x, float rate, int is_far) {
  return (int32_t)(($word($fmaf(x, rate, 3145728.0f)) - 0x4a400000u) & ((uint32_t)is_far - 1));
})",
    R"(/* e^x = 2^n (1 + rest) */
static inline float $exp_rest(float x, int32_t n) {
  const float r = $fmaf((float)n, 2.12194440e-4f, $fmaf((float)n, -0.693359375f, x));
  const float square = r * r;
  const float low = $fmaf($fmaf(r, 1.0f / 6, 0.5f), square, r);
  const float high = $fmaf($fmaf(r, 1.0f / 5040, 1.0f / 720), square, $fmaf(r, 1.0f / 120, 1.0f / 24));
  return $fmaf(high, square * square, low);
})",
    R"(/* 2^n may not be a float, so it comes in two factors. */
static inline float $expf(float x) {
  const int is_far = $beyond(x, 104);
  const int32_t n = $nearest(x, 0.360673755f, is_far);
  const uint32_t both = (uint32_t)n + 254;
  const float first = $float(both >> 1 << 23);
  const float second = $choose(is_far, $unless_nan(x, $choose($word(x) >> 31, 0, INFINITY)), $float((both - (both >> 1)) << 23));
  return $fmaf(first, $exp_rest($choose(is_far, 0, x), n), first) * second;
})",
    R"(static inline float $sigmoidf(float x) {
  const int is_far = $beyond(x, 88);
  const int32_t n = $nearest(x, -0.360673755f, is_far);
  const float scale = $float(((uint32_t)n + 127) << 23);
  const float far_above = $unless_nan(x, $float((~$word(x) & 0x80000000u) >> 1)); /* 0 or 2, by the sign */
  return $choose(is_far, far_above, 1) / $fmaf(scale, $exp_rest(-$choose(is_far, 0, x), n), scale + 1);
})",
    R"(static inline double $sigmoid(double x) {
  const double small = exp(-fabs(x));
  return (x < 0 ? small : 1) / (1 + small);
})",
    R"(/* (e^2x - 1) / (e^2x + 1). The choice also keeps -ffast-math from taking the 1 away last, which would cancel. */
static inline float $tanhf(float x) {
  const int is_far = $beyond(x, 10);
  const int32_t n = $nearest(fabsf(x), 0.72134751f, is_far);
  const float scale = $float(((uint32_t)n + 127) << 23);
  const float rest = $exp_rest(2 * $choose(is_far, 0, fabsf(x)), n);
  const float above = $fmaf(scale, rest, $choose(is_far, $unless_nan(x, 2), scale - 1));
  return above / $fmaf(copysignf(scale, x), rest, copysignf(scale + 1, x));
})",
    R"(static inline int64_t $to_i64(double x) {
  const double limit = 9223372036854775808.0;
  return x >= limit ? INT64_MAX : x < -limit ? INT64_MIN : x == x ? (int64_t)x : 0;
})",
    R"(static inline float $from_f16(uint16_t half) {
  const uint32_t size = half & 0x7fffu;
  const float x = size < 0x400u ? (float)size / 16777216 : $float((size << 13) + (size < 0x7c00u ? 0x38000000u : 0x70000000u));
  return half & 0x8000u ? -x : x;
})",
    R"(static inline uint16_t $to_f16(float x) {
  const uint32_t size = $word(x) & 0x7fffffffu;
  const uint32_t sign = $word(x) >> 16 & 0x8000u;
  if (size >= 0x47800000u) return (uint16_t)(sign | (size > 0x7f800000u ? 0x7e00u : 0x7c00u));
  if (size < 0x38800000u) return (uint16_t)(sign | ($word(fabsf(x) + 0.5f) & 0x7ffu));
  return (uint16_t)(sign | (size - 0x38000000u + 0xfffu + (size >> 13 & 1u)) >> 13);
})",
    R"(static inline float $from_bf16(uint16_t half) { return $float((uint32_t)half << 16); })",
    R"(static inline uint16_t $to_bf16(float x) {
  return (uint16_t)(x != x ? 0x7fc0u : ($word(x) + 0x7fffu + ($word(x) >> 16 & 1u)) >> 16);
})",
    R"(/* SplitMix64 */
static inline uint64_t $bits(uint64_t key, uint64_t index) {
  uint64_t word = key + 0x9e3779b97f4a7c15u * index;
  word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9u;
  word = (word ^ word >> 27) * 0x94d049bb133111ebu;
  return word ^ word >> 31;
})",
    R"(static inline double $uniform(uint64_t bits) { return (double)(int32_t)(bits >> 40) / 16777216; })",
    R"(static inline double $normal(uint64_t bits) {
  const double radius = sqrt(-2 * log(((double)(bits >> 32) + 0.5) / 4294967296.0));
  return radius * cos(3.141592653589793 / 2147483648.0 * (double)(uint32_t)bits);
})",
};

}  // namespace

std::string helpers_for(const std::string& code) {
  std::string text;
  // NOLINTNEXTLINE(modernize-loop-convert): Clang 16 cannot compile the views of libstdc++ 12
  for (auto helper = helpers.rbegin(); helper != helpers.rend(); ++helper) {
    const std::string_view from_name = std::string_view(*helper).substr(std::string_view(*helper).find('$'));
    const std::string name(from_name.substr(0, from_name.find('(')));
    if (mentions(code, name) || mentions(text, name)) text.insert(0, message(*helper, "\n\n"));
  }
  return text;
}

}  // namespace cotan::c
