// The types and the small functions that steps name. Most have a type at the end of their name, as $exp_f32x16 has, and
// are written for it when they are needed.
#include <cotan/io/c/steps.hpp>
#include <cotan/io/detail/list.hpp>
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

/// In a typed helper, ~T is its type, ~E that of a lane, ~B that of its bits, and ~H that of a half. ~S, ~F and ~U are
/// the suffixes of the first three, and ~N is the count of lanes. ~X and ~P start and end the names of x86's functions
/// for it, and ~K casts to its mask.
struct Template {
  std::string_view signature, body;
};

// clang-format off
const std::map<std::string_view, Template> templates{
    {"load", {"~T (const ~E* p)", "~T x; __builtin_memcpy(&x, p, sizeof x); return x;"}},
    {"part", {"~T (const ~E* p, int n, ~E fill)", "~T x = $all_~S(fill); __builtin_memcpy(&x, p, (size_t)n * sizeof *p); return x;"}},
    {"store", {"void (~E* p, ~T x)", "__builtin_memcpy(p, &x, sizeof x);"}},
    {"add", {"void (~E* p, ~T x)", "$store_~S(p, $load_~S(p) + x);"}},
    {"half", {"~H (~T x, int which)", "union { ~T whole; ~H halves[2]; } both; both.whole = x; return both.halves[which];"}},
    {"widen", {"$f64x~N (~T x)", "return __builtin_convertvector(x, $f64x~N);"}},
    {"select", {"~T (~B mask, ~T yes, ~T no)", "return (~T)((mask & (~B)yes) | (~mask & (~B)no));"}},
    {"max", {"~T (~T a, ~T b)", "return $select_~S((~B)(a > b), a, b);"}},
    {"min", {"~T (~T a, ~T b)", "return $select_~S((~B)(a < b), a, b);"}},
    {"fma", {"~T (~T a, ~T b, ~T c)", "return a * b + c;"}},
};

/// A faster body, where a processor has an instruction that C has no operator for.
struct Intrinsic {
  std::string_view helper;
  /// Of the vectors that it is for, or 0 for all that x86 has.
  Index bytes;
  /// ~M is the one that says that x86 has the type.
  std::string_view macro;
  std::string_view body;
};

constexpr std::array intrinsics = std::to_array<Intrinsic>({
    {"fma_f32", 4, "FP_FAST_FMAF", "return fmaf(a, b, c);"},
    {"fma_f64", 8, "FP_FAST_FMA", "return fma(a, b, c);"},
    {"fma", 16, "__aarch64__", "return vfmaq_~F(c, a, b);"},
    {"fma", 16, "__FMA__", "return ~X_fmadd_~P(a, b, c);"},
    {"fma", 32, "__FMA__", "return ~X_fmadd_~P(a, b, c);"},
    {"fma", 64, "__AVX512F__", "return ~X_fmadd_~P(a, b, c);"},
    {"sqrt", 16, "__aarch64__", "return vsqrtq_~F(a);"},
    {"sqrt", 0, "~M", "return ~X_sqrt_~P(a);"},
    {"floor", 32, "~M", "return ~X_floor_~P(a);"},
    {"floor", 64, "~M", "return ~X_roundscale_~P(a, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC);"},
    {"nearbyint", 32, "~M", "return ~X_round_~P(a, _MM_FROUND_NEARBYINT);"},
    {"nearbyint", 64, "~M", "return ~X_roundscale_~P(a, _MM_FROUND_NEARBYINT);"},
    {"max", 0, "~M", "return ~X_max_~P(a, b);"},
    {"min", 0, "~M", "return ~X_min_~P(a, b);"},
    {"widen", 16, "__AVX2__", "return _mm256_cvtps_pd(x);"},
    {"widen", 32, "__AVX512F__", "return _mm512_cvtps_pd(x);"},
    {"part", 32, "~M", "return $select_~S($first_~U(n), ~X_maskload_~P(p, (__m256i)$first_~U(n)), $all_~S(fill));"},
    {"part", 64, "~M", "return ~X_mask_loadu_~P($all_~S(fill), ~K((1u << n) - 1), p);"},
    {"at_most", 16, "__aarch64__", "return vminq_f32(a, b);"},
    {"at_least", 16, "__aarch64__", "return vmaxq_f32(a, b);"},
    {"at_most", 32, "~M", "return ~X_blendv_ps(a, b, ~X_cmp_ps(a, b, _CMP_GT_OQ));"},
    {"at_least", 32, "~M", "return ~X_blendv_ps(a, b, ~X_cmp_ps(a, b, _CMP_LT_OQ));"},
    {"at_most", 64, "~M", "return ~X_min_round_ps(b, a, _MM_FROUND_NO_EXC);"},
    {"at_least", 64, "~M", "return ~X_max_round_ps(b, a, _MM_FROUND_NO_EXC);"},
    {"any", 16, "~M", "return _mm_movemask_ps((__m128)a);"},
    {"any", 32, "~M", "return _mm256_movemask_ps((__m256)a);"},
    {"any", 64, "~M", "return _mm512_test_epi32_mask((__m512i)a, (__m512i)a);"},
});
// clang-format on

/// `pattern` for each lane, whose number stands in the place of #.
std::string for_lanes(const ValueType& type, const std::string& pattern, const char* separator = ", ") {
  std::vector<std::string> list;
  while (std::ssize(list) < type.lanes) list.push_back(replaced(pattern, '#', message(list.size())));
  return detail_::join_list(list, separator);
}

std::string returning(const Value& result, Body& code) {
  code.line("return ", code.name_of(result), ";");
  return code.text();
}

/// The function of <math.h>, on each lane.
std::string from_library(const std::string& what, const ValueType& type, const std::vector<std::string>& arguments) {
  const std::string function = what + (type.dtype == DType::f32 ? "f(" : "(");
  if (type.lanes == 1) return function + detail_::join_list(arguments) + ")";
  return "{" + for_lanes(type, function + detail_::join_list(arguments, "[#], ") + "[#])") + "}";
}

/// The limit is past 0. Adding to the bits wraps NaN round, since a comparison of floats would trap on it.
Value clamped(const Value& x, const Value& limit, bool from_above) {
  if (x.type().lanes == 1)
    return {x.type(), from_above ? "isgreater(@0, @1) ? @1 : @0" : "isless(@0, @1) ? @1 : @0", {x, limit}};
  const Value shift(from_above ? 0x807fffffU : 0x007fffffU);
  return select(reread(x, x.type().bits()) + shift > reread(limit, x.type().bits()) + shift, limit, x);
}

/// The body of a helper that computes with `a` and `b`, if it is one of cotan's own.
std::optional<std::string> formula_for(const std::string& what, const ValueType& type) {
  const Value a = Value::variable(type, "a");
  Body code;
  if (what.starts_with("at_")) return returning(clamped(a, Value::variable(type, "b"), what == "at_most"), code);
  if (what == "fabs" && type.lanes > 1) {
    const ValueType bits = type.bits();
    return returning(reread({bits, "@0 & (" + bits.scalar().name() + ")-1 >> 1", {reread(a, bits)}}, type), code);
  }
  if (what.starts_with("mend_")) {
    const Value is_far = is_far_angle(a);
    const std::string test = code.name_of(is_far);
    code.line("if (!", type.lanes > 1 ? "__builtin_expect($any_" + is_far.type().suffix() + "(" + test + "), 0)" : test,
              ") return b;");
    return returning(select(is_far, {type, from_library(what.substr(5), type, {"a"})}, Value::variable(type, "b")),
                     code);
  }
  const std::optional<Value> result = by_formula(what, a);
  return result ? std::optional(returning(*result, code)) : std::nullopt;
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
  const bool is_binary =
      what == "pow" || what == "atan2" || what == "fmod" || what.starts_with("at_") || what.starts_with("mend_");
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
  const bool is_single = type.dtype == DType::f32;
  const Index bits = 8 * type.bytes();
  const std::map<char, std::string> marks{{'T', type.name()},
                                          {'E', type.scalar().name()},
                                          {'B', type.bits().name()},
                                          {'H', ValueType{type.dtype, type.lanes / 2}.name()},
                                          {'S', type.suffix()},
                                          {'F', type.scalar().suffix()},
                                          {'U', type.bits().suffix()},
                                          {'N', message(type.lanes)},
                                          {'X', bits > 128 ? message("_mm", bits) : "_mm"},
                                          {'P', is_single ? "ps" : "pd"},
                                          {'K', type.lanes > 8 ? "(__mmask16)" : "(__mmask8)"},
                                          {'M', bits == 512   ? "__AVX512F__"
                                                : bits == 256 ? "__AVX2__"
                                                              : "__SSE2__"}};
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
  if (last == 0) return with_type(message("typedef ~E ~T __attribute__((vector_size(", type->bytes(), ")));\n"), *type);

  const std::string what = name.substr(0, last - 1);
  auto [signature, body] = typed_helper(what, *type);
  std::string faster;
  for (const Intrinsic& own : intrinsics) {
    const bool fits = own.bytes == 0 ? type->bytes() >= 16 : own.bytes == type->bytes();
    if (fits && own.helper == (type->lanes > 1 ? what : name) && type->dtype != DType::boolean)
      faster += message(faster.empty() ? "#if" : "#elif", " defined(", own.macro, ")\n  ", own.body, "\n");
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
    ValueType type = type_with_suffix(name.substr(name.rfind('_') + 1)).value_or(ValueType{DType::f32});
    if (name.starts_with("widen")) type.dtype = DType::f64;
    texts[type.lanes > 1 ? std::max<Index>(type.bytes(), 16) : 0] += definition;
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
