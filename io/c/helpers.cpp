// The C that steps call. Each helper may call those before it. exp, tanh and sigmoid for f32 are written out, since a
// call into the C library would keep a loop from being vectorized. They limit their argument first, so that no value
// which they then discard can trap, and they do it in one step, because a recurrence waits for each instruction.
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
    R"(/* The smaller of |x| and `most`, which NaN gives too. */
static inline float $limited(float x, float most) {
  const int32_t size = (int32_t)($word(x) & 0x7fffffffu);
  return $float((uint32_t)(size < (int32_t)$word(most) ? size : (int32_t)$word(most)));
})",
    R"(/* By its bits, since a comparison of floats can trap. */
static inline int $is_nan(float x) { return (int32_t)($word(x) & 0x7fffffffu) > 0x7f800000; })",
    R"(/* e^x = 2^n (1 + rest). `count` is n + 2^23 + 2^22, a sum that has rounded n and left it in the low bits. */
static inline float $exp_rest(float x, float count) {
  const float n = (float)(int32_t)($word(count) - 0x4b400000u); /* -ffast-math would undo a subtraction of floats */
  const float r = $fmaf(n, 2.12194440e-4f, $fmaf(n, -0.693359375f, x));
  const float square = r * r;
  const float low = $fmaf($fmaf(r, 1.0f / 6, 0.5f), square, r);
  const float high = $fmaf($fmaf(r, 1.0f / 5040, 1.0f / 720), square, $fmaf(r, 1.0f / 120, 1.0f / 24));
  return $fmaf(high, square * square, low);
})",
    R"(/* 2^n may not be a float, so it comes in two factors. */
static inline float $expf(float x) {
  const int is_far = (int32_t)($word(x) & 0x7fffffffu) > (int32_t)$word(104);
  const float within = $choose(is_far, 0, x);
  const float count = $fmaf(within, 1.44269502f, 12582912.0f);
  const uint32_t both = $word(count) + 254;
  const float first = $float(both >> 1 << 23);
  const float power = $fmaf(first, $exp_rest(within, count), first) * $float((both - (both >> 1)) << 23);
  return $choose(is_far, $choose($is_nan(x), x, $choose($word(x) >> 31, 0, INFINITY)), power);
})",
    R"(static inline float $sigmoidf(float x) {
  const float opposite = $float($word($limited(x, 88)) | (~$word(x) & 0x80000000u));
  const float count = $fmaf(opposite, 1.44269502f, 12582912.0f);
  const float scale = $float(($word(count) + 127) << 23);
  const float above = $choose($is_nan(x), x, $choose($word(x) > $word(-88.0f), 0, 1));
  return above / $fmaf(scale, $exp_rest(opposite, count), scale + 1);
})",
    R"(static inline double $sigmoid(double x) {
  const double small = exp(-fabs(x));
  return (x < 0 ? small : 1) / (1 + small);
})",
    R"(/* (e^2x - 1) / (e^2x + 1) */
static inline float $tanhf(float x) {
  const float size = $limited(x, 10);
  const float count = $fmaf(size, 2.88539004f, 12582912.0f);
  const float scale = $float(($word(count) + 127) << 23);
  const float less = (float)((int32_t)scale - 1); /* in integers, or -ffast-math would take the 1 away last */
  const float rest = $exp_rest(size + size, count);
  const uint32_t sign_or_nan = $word(x) & ($is_nan(x) ? 0xffffffffu : 0x80000000u);
  return $float($word($fmaf(scale, rest, less) / $fmaf(scale, rest, scale + 1)) | sign_or_nan);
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
