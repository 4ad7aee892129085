// The types and the small functions that steps name. Most have a type at the end of their name, as $exp_f32x16 has, and
// are written for it when they are needed.
#include <cotan/io/c/steps.hpp>
#include <cotan/io/detail/list.hpp>
#include <cotan/ops/math/functions.hpp>
#include <map>
#include <set>

namespace cotan::c {
namespace {

constexpr std::array untyped_helpers{
    R"(COTAN_HELPER int64_t $to_i64(double x) {
  const double limit = 9223372036854775808.0;
  return x >= limit ? INT64_MAX : x < -limit ? INT64_MIN : x == x ? (int64_t)x : 0;
})",
    R"(COTAN_HELPER float $from_f16(uint16_t half) {
  const uint32_t size = half & 0x7fffu;
  const float x = size < 0x400u ? (float)size / 16777216 : $as_f32((size << 13) + (size < 0x7c00u ? 0x38000000u : 0x70000000u));
  return half & 0x8000u ? -x : x;
})",
    R"(COTAN_HELPER uint16_t $to_f16(float x) {
  const uint32_t size = $as_u32(x) & 0x7fffffffu;
  const uint32_t sign = $as_u32(x) >> 16 & 0x8000u;
  if (size >= 0x47800000u) return (uint16_t)(sign | (size > 0x7f800000u ? 0x7e00u : 0x7c00u));
  if (size < 0x38800000u) return (uint16_t)(sign | ($as_u32(fabsf(x) + 0.5f) & 0x7ffu));
  return (uint16_t)(sign | (size - 0x38000000u + 0xfffu + (size >> 13 & 1u)) >> 13);
})",
    R"(COTAN_HELPER float $from_bf16(uint16_t half) { return $as_f32((uint32_t)half << 16); })",
    R"(COTAN_HELPER uint16_t $to_bf16(float x) {
  return (uint16_t)(x != x ? 0x7fc0u : ($as_u32(x) + 0x7fffu + ($as_u32(x) >> 16 & 1u)) >> 16);
})",
    R"(/* SplitMix64 */
COTAN_HELPER uint64_t $bits(uint64_t key, uint64_t index) {
  uint64_t word = key + 0x9e3779b97f4a7c15u * index;
  word = (word ^ word >> 30) * 0xbf58476d1ce4e5b9u;
  word = (word ^ word >> 27) * 0x94d049bb133111ebu;
  return word ^ word >> 31;
})",
    R"(COTAN_HELPER double $uniform(uint64_t bits) { return (double)(int32_t)(bits >> 40) / 16777216; })",
    R"(COTAN_HELPER double $normal(uint64_t bits) {
  const double radius = sqrt(-2 * log(((double)(bits >> 32) + 0.5) / 4294967296.0));
  return radius * cos(3.141592653589793 / 2147483648.0 * (double)(uint32_t)bits);
})",
};

/// In a typed helper, ~T is its type, ~E that of a lane, ~B that of its bits, ~S its suffix, and ~N its count of lanes.
struct Template {
  std::string_view signature, body;
};

// clang-format off
const std::map<std::string_view, Template> templates{
    {"load", {"~T (const ~E* p)", "~T x; __builtin_memcpy(&x, p, sizeof x); return x;"}},
    {"part", {"~T (const ~E* p, int n, ~E fill)", "~T x = $all_~S(fill); memcpy(&x, p, (size_t)n * sizeof *p); return x;"}},
    {"store", {"void (~E* p, int n, ~T x)", "__builtin_memcpy(p, &x, (size_t)n * sizeof *p);"}},
    {"add", {"void (~E* p, int n, ~T x)", "$store_~S(p, n, x + (n == ~N ? $load_~S(p) : $part_~S(p, n, 0)));"}},
    {"select", {"~T (~B mask, ~T yes, ~T no)", "return (~T)((mask & (~B)yes) | (~mask & (~B)no));"}},
    {"fma", {"~T (~T a, ~T b, ~T c)", "return a * b + c;"}},
};

/// What C has no operator for, where a processor has an instruction: the helper, the condition and the body.
constexpr std::array<std::array<std::string_view, 3>, 36> instructions{{
    {"fma_f32", "defined(FP_FAST_FMAF)", "return fmaf(a, b, c);"},
    {"fma_f64", "defined(FP_FAST_FMA)", "return fma(a, b, c);"},
    {"fma_f32x4", "defined(__aarch64__)", "return vfmaq_f32(c, a, b);"},
    {"fma_f64x2", "defined(__aarch64__)", "return vfmaq_f64(c, a, b);"},
    {"fma_f32x4", "defined(__FMA__)", "return _mm_fmadd_ps(a, b, c);"},
    {"fma_f64x2", "defined(__FMA__)", "return _mm_fmadd_pd(a, b, c);"},
    {"fma_f32x8", "defined(__FMA__)", "return _mm256_fmadd_ps(a, b, c);"},
    {"fma_f64x4", "defined(__FMA__)", "return _mm256_fmadd_pd(a, b, c);"},
    {"fma_f32x16", "defined(__AVX512F__)", "return _mm512_fmadd_ps(a, b, c);"},
    {"fma_f64x8", "defined(__AVX512F__)", "return _mm512_fmadd_pd(a, b, c);"},
    {"sqrt_f32x4", "defined(__aarch64__)", "return vsqrtq_f32(a);"},
    {"sqrt_f64x2", "defined(__aarch64__)", "return vsqrtq_f64(a);"},
    {"sqrt_f32x4", "defined(__SSE2__)", "return _mm_sqrt_ps(a);"},
    {"sqrt_f64x2", "defined(__SSE2__)", "return _mm_sqrt_pd(a);"},
    {"sqrt_f32x8", "defined(__AVX2__)", "return _mm256_sqrt_ps(a);"},
    {"sqrt_f64x4", "defined(__AVX2__)", "return _mm256_sqrt_pd(a);"},
    {"sqrt_f32x16", "defined(__AVX512F__)", "return _mm512_maskz_sqrt_ps(0xffff, a);"},
    {"sqrt_f64x8", "defined(__AVX512F__)", "return _mm512_maskz_sqrt_pd(0xff, a);"},
    {"part_f32x8", "defined(__AVX2__)", "return $select_~S($first_u32x8(n), _mm256_maskload_ps(p, (__m256i)$first_u32x8(n)), $all_~S(fill));"},
    {"part_f32x16", "defined(__AVX512F__)", "return _mm512_mask_loadu_ps($all_~S(fill), (__mmask16)((1u << n) - 1), p);"},
    {"part_f64x8", "defined(__AVX512F__)", "return _mm512_mask_loadu_pd($all_~S(fill), (__mmask8)((1u << n) - 1), p);"},
    {"store_f32x8", "defined(__AVX512VL__)", "if (n < 8) _mm256_mask_storeu_ps(p, (__mmask8)((1u << n) - 1), x); else _mm256_storeu_ps(p, x);"},
    {"store_f32x16", "defined(__AVX512F__)", "if (n < 16) _mm512_mask_storeu_ps(p, (__mmask16)((1u << n) - 1), x); else _mm512_storeu_ps(p, x);"},
    {"store_f64x8", "defined(__AVX512F__)", "if (n < 8) _mm512_mask_storeu_pd(p, (__mmask8)((1u << n) - 1), x); else _mm512_storeu_pd(p, x);"},
    {"at_most_f32x4", "defined(__aarch64__)", "return vminq_f32(a, b);"},
    {"at_least_f32x4", "defined(__aarch64__)", "return vmaxq_f32(a, b);"},
    {"at_most_f32x4", "defined(__AVX2__)", "return _mm_blendv_ps(a, b, _mm_cmp_ps(a, b, _CMP_GT_OQ));"},
    {"at_least_f32x4", "defined(__AVX2__)", "return _mm_blendv_ps(a, b, _mm_cmp_ps(a, b, _CMP_LT_OQ));"},
    {"at_most_f32x8", "defined(__AVX2__)", "return _mm256_blendv_ps(a, b, _mm256_cmp_ps(a, b, _CMP_GT_OQ));"},
    {"at_least_f32x8", "defined(__AVX2__)", "return _mm256_blendv_ps(a, b, _mm256_cmp_ps(a, b, _CMP_LT_OQ));"},
    {"at_most_f32x16", "defined(__AVX512F__)", "return _mm512_mask_min_round_ps(a, 0xffff, b, a, _MM_FROUND_NO_EXC);"},
    {"at_least_f32x16", "defined(__AVX512F__)", "return _mm512_mask_max_round_ps(a, 0xffff, b, a, _MM_FROUND_NO_EXC);"},
    {"any_u32x4", "defined(__aarch64__)", "return vmaxvq_u32(a) != 0;"},
    {"any_u32x4", "defined(__SSE2__)", "return _mm_movemask_ps((__m128)a);"},
    {"any_u32x8", "defined(__AVX2__)", "return _mm256_movemask_ps((__m256)a);"},
    {"any_u32x16", "defined(__AVX512F__)", "return _mm512_test_epi32_mask((__m512i)a, (__m512i)a);"},
}};
// clang-format on

/// What the formulas ask of a machine.
struct Text {
  using Floats = Value;
  using Bits = Value;

  static Value bits_of(const Value& x) { return reread(x, x.type().bits()); }
  static Value from_bits(const Value& bits) { return reread(bits, {DType::f32, bits.type().lanes}); }
  static Value at_most(const Value& x, float limit) { return call("at_most", {x, Value(limit)}); }
  static Value at_least(const Value& x, float limit) { return call("at_least", {x, Value(limit)}); }
};

/// `pattern` for each lane, whose number stands in the place of #.
std::string for_lanes(const ValueType& type, const std::string& pattern, const char* separator = ", ") {
  std::vector<std::string> list;
  while (std::ssize(list) < type.lanes) list.push_back(replaced(pattern, '#', message(list.size())));
  return detail::join_list(list, separator);
}

std::string returning(const Value& result, Body& code) {
  code.line("return ", code.name_of(result), ";");
  return code.text();
}

/// The function of <math.h>, on each lane.
std::string from_library(const std::string& what, const ValueType& type, const std::vector<std::string>& arguments) {
  const std::string function = what + (type.dtype == DType::f32 ? "f(" : "(");
  if (type.lanes == 1) return function + detail::join_list(arguments) + ")";
  return "{" + for_lanes(type, function + detail::join_list(arguments, "[#], ") + "[#])") + "}";
}

/// The limit is past 0. Adding to the bits wraps NaN round, since a comparison of floats would trap on it.
Value clamped(const Value& x, const Value& limit, bool from_above) {
  if (x.type().lanes == 1)
    return {x.type(), from_above ? "isgreater(@0, @1) ? @1 : @0" : "isless(@0, @1) ? @1 : @0", {x, limit}};
  const Value shift(from_above ? 0x807fffffU : 0x007fffffU);
  return select(Text::bits_of(x) + shift > Text::bits_of(limit) + shift, limit, x);
}

/// The body of a helper that computes with `a` and `b`, if it is one of cotan's own.
std::optional<std::string> formula_for(const std::string& what, const ValueType& type) {
  const Value a = Value::variable(type, "a");
  Body code;
  if (what == "at_most" || what == "at_least")
    return returning(clamped(a, Value::variable(type, "b"), what == "at_most"), code);
  if (what == "fabs" && type.lanes > 1)
    return returning(
        reread({type.bits(), "@0 & (" + type.bits().scalar().name() + ")-1 >> 1", {reread(a, type.bits())}}, type),
        code);
  std::optional<Value> result;
  for (std::size_t functor = 0; functor < functors::All::size; ++functor) {
    functors::All::visit(functor, [&]<class Functor>(Functor own) {
      if constexpr (functors::HasFormula<Functor, Text>) {
        if (helper_of<Functor> == what && type.dtype == DType::f32) result = functors::Formulas<Text>::of(own, a);
      }
    });
  }
  if (type.dtype == DType::f64 && (what == "sigmoid" || what == "softplus")) {
    const Value small = call("exp", {functors::Negate()(abs(a))});
    result = what == "sigmoid" ? select(a < Value(0), small, Value(1)) / (Value(1) + small)
                               : functors::Relu()(a) + call("log1p", {small});
  }
  if (!result) return std::nullopt;
  if (what != "sin" && what != "cos") return returning(*result, code);
  const Value is_far = abs(a) > Value(functors::largest_angle);
  const std::string near = code.name_of(*result);
  code.line("if (!", type.lanes > 1 ? "$any_" + is_far.type().suffix() : "", "(", code.name_of(is_far), ")) return ",
            near, ";");
  return returning(select(is_far, {type, from_library(what, type, {"a"})}, *result), code);
}

/// The signature, without the name, and the body.
std::pair<std::string, std::string> typed_helper(const std::string& what, const ValueType& type) {
  const auto line = [](std::string_view body) { return message("  ", body, "\n"); };
  if (const auto known = templates.find(what); known != templates.end())
    return {std::string(known->second.signature), line(known->second.body)};
  if (what == "all") return {"~T (~E a)", line("const ~T x = {" + for_lanes(type, "a") + "}; return x;")};
  if (what == "first")
    return {"~T (int n)", line("const ~T lanes = {" + for_lanes(type, "#") + "}; return (~T)(lanes < (~E)n);")};
  if (what == "any") return {"int (~T a)", line("return (" + for_lanes(type, "a[#]", " | ") + ") != 0;")};
  if (what == "as") {
    return {message("~T (", ValueType{type.dtype, 1, !type.is_bits}.name(), " a)"),
            line("~T x; memcpy(&x, &a, sizeof x); return x;")};
  }
  const bool is_binary = what == "pow" || what == "atan2" || what == "fmod" || what.starts_with("at_");
  const std::string signature = is_binary ? "~T (~T a, ~T b)" : "~T (~T a)";
  if (const std::optional<std::string> formula = formula_for(what, type)) return {signature, *formula};
  Body code;
  const std::vector<std::string> arguments{"a", "b"};
  return {
      signature,
      returning({type, from_library(what, type, {arguments.begin(), arguments.begin() + (is_binary ? 2 : 1)})}, code)};
}

std::optional<ValueType> type_with_suffix(const std::string& suffix) {
  for (int lanes = 1; lanes <= machines[0].lanes(DType::f32); lanes *= 2) {
    for (const DType dtype : {DType::f32, DType::f64, DType::boolean}) {
      for (const ValueType type : {ValueType{dtype, lanes}, ValueType{dtype, lanes, true}}) {
        if (type.suffix() == suffix) return type;
      }
    }
  }
  return std::nullopt;
}

std::string with_type(std::string text, const ValueType& type) {
  const std::map<char, std::string> marks{{'T', type.name()},
                                          {'E', type.scalar().name()},
                                          {'B', type.bits().name()},
                                          {'S', type.suffix()},
                                          {'N', message(type.lanes)}};
  for (std::size_t at = text.find('~'); at != std::string::npos; at = text.find('~', at + 1)) {
    if (const auto mark = marks.find(text[at + 1]); mark != marks.end()) text.replace(at, 2, mark->second);
  }
  return text;
}

/// It is empty for a name that is no helper's.
std::string definition_of(const std::string& name) {
  for (const std::string_view helper : untyped_helpers) {
    if (helper.substr(helper.find('$') + 1).starts_with(name + "(")) return message(helper, "\n");
  }
  const std::size_t last = name.rfind('_') + 1;
  const std::optional<ValueType> type = type_with_suffix(name.substr(last));
  if (!type) return "";
  const Index bytes = type->lanes * size_of(type->dtype);
  if (last == 0) return with_type(message("typedef ~E ~T __attribute__((vector_size(", bytes, ")));\n"), *type);

  auto [signature, body] = typed_helper(name.substr(0, last - 1), *type);
  std::string faster;
  for (const auto& [helper, condition, own] : instructions) {
    if (helper == name) faster += message(faster.empty() ? "#if " : "#elif ", condition, "\n  ", own, "\n");
  }
  if (!faster.empty()) body = faster + "#else\n" + body + "#endif\n";
  signature.insert(signature.find('('), "$" + name);
  return with_type(message(type->lanes > 1 ? "COTAN_INLINE " : "COTAN_HELPER ", signature, " {\n", body, "}\n"), *type);
}

/// Adds what the code names to the text for the narrowest machine that has its type, after what it names in turn.
void add_helpers(const std::string& code, std::set<std::string>& seen, std::map<Index, std::string>& texts) {
  for (std::size_t at = code.find('$'); at != std::string::npos; at = code.find('$', at + 1)) {
    const std::string name =
        code.substr(at + 1, code.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_", at + 1) - at - 1);
    if (!seen.insert(name).second) continue;
    const std::string definition = definition_of(name);
    add_helpers(definition, seen, texts);
    const ValueType type = type_with_suffix(name.substr(name.rfind('_') + 1)).value_or(ValueType{DType::f32});
    texts[type.lanes > 1 ? std::max<Index>(type.lanes * size_of(type.dtype), 16) : 0] += definition;
  }
}

}  // namespace

std::string helpers_for(const std::string& code) {
  std::set<std::string> seen;
  std::map<Index, std::string> texts;
  add_helpers(code, seen, texts);
  std::string all;
  for (const auto& [bytes, text] : texts)
    all += bytes > 0 ? message("#if COTAN_VECTOR_BYTES >= ", bytes, "\n", text, "#endif\n\n") : text + "\n";
  return all;
}

}  // namespace cotan::c
