// What a C file needs to know of its compiler and its processor.
#include <cotan/io/c/source.hpp>

namespace cotan::c {

const char* const preamble = R"(
/* The formulas round on purpose, which -ffast-math must not undo. */
#if defined(__clang__) && __clang_major__ >= 13
#pragma clang fp reassociate(off)
#elif defined(__GNUC__) && (defined(__FAST_MATH__) || defined(__ASSOCIATIVE_MATH__))
#pragma GCC optimize("no-associative-math")
#elif defined(_M_FP_FAST)
#pragma float_control(precise, on)
#endif

#include <math.h>
#include <string.h>

#if defined(__cplusplus) || defined(_MSC_VER)
#define COTAN_RESTRICT __restrict
#else
#define COTAN_RESTRICT restrict
#endif

/* The width of the vectors: 64, 32, 16, or 0 for plain C99. */
#ifndef COTAN_VECTOR_BYTES
#if !defined(__clang__) && !(defined(__GNUC__) && __GNUC__ >= 9)
#define COTAN_VECTOR_BYTES 0
#elif defined(__MINGW32__) && !defined(__clang__) && defined(__SSE2__)
#define COTAN_VECTOR_BYTES 16 /* there GCC cannot align the stack for wider ones */
#elif defined(__AVX512F__)
#define COTAN_VECTOR_BYTES 64
#elif defined(__AVX2__)
#define COTAN_VECTOR_BYTES 32
#elif defined(__SSE2__) || defined(__aarch64__) || defined(__wasm_simd128__)
#define COTAN_VECTOR_BYTES 16
#else
#define COTAN_VECTOR_BYTES 0
#endif
#endif

#if COTAN_VECTOR_BYTES > 0
#ifdef __clang__
#define COTAN_SHUFFLE(bits, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define COTAN_SHUFFLE(bits, a, b, ...) __builtin_shuffle(a, b, __extension__(bits){__VA_ARGS__})
#pragma GCC diagnostic ignored "-Wuninitialized" /* which GCC 12 finds in its own header */
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif
#if defined(__AVX__)
#include <immintrin.h>
#elif defined(__SSE2__)
#include <emmintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif
#define COTAN_ALIGNED __attribute__((aligned(COTAN_VECTOR_BYTES)))
#define COTAN_INLINE static inline __attribute__((always_inline, unused))
#else
#define COTAN_ALIGNED
#endif

#if defined(__GNUC__) || defined(__clang__)
#pragma GCC diagnostic ignored "-Wpragmas"
#pragma GCC diagnostic ignored "-Wpsabi"
#pragma GCC diagnostic ignored "-Wtautological-compare"
#define COTAN_HELPER static inline __attribute__((unused))
#define COTAN_APART __attribute__((noinline))
#else
#define COTAN_HELPER static inline
#define COTAN_APART
#endif

)";

}  // namespace cotan::c
