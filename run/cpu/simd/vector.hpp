// What the SIMD kernels share. A loop body is written once, against `lanes`: either a whole vector, or the few
// elements left at the end of a row. The end of a row thus runs the same instructions as the rest of it.
//
// These files are compiled once for each instruction set, and the linker keeps only one copy of an inline function.
// So everything here has internal linkage, and a test checks that the objects export nothing but their entry points.
#pragma once

#include <cotan/engine/shape.hpp>
#include <cotan/run/cpu/isa.hpp>

// GCC 12 wrongly finds uninitialized values in its own AVX-512 intrinsics.
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"
#endif

#include <xsimd/xsimd.hpp>

// For f32, xsimd refines an estimate of the reciprocal, as 32-bit Arm must. That is a few ulp off, and wrong at the
// ends of the range.
#ifdef __aarch64__
namespace xsimd::kernel {
template <>
inline batch<float> div<default_arch>(const batch<float>& a, const batch<float>& b, requires_arch<neon>) noexcept {
  return vdivq_f32(a, b);
}
template <>
inline batch<float> sqrt<default_arch>(const batch<float>& x, requires_arch<neon>) noexcept {
  return vsqrtq_f32(x);
}
}  // namespace xsimd::kernel
#endif

namespace cotan::cpu {
namespace {  // NOLINT(cert-dcl59-cpp): see above

inline constexpr Isa this_isa = Isa::COTAN_ISA;

template <class T>
using Vector = xsimd::batch<T>;

template <class T>
inline constexpr Index width = Vector<T>::size;

constexpr Index smaller(Index a, Index b) { return a < b ? a : b; }

template <class T>
struct Whole {
  static constexpr Index count = width<T>;

  static Vector<T> load(const T* from, Vector<T> /*fill*/ = {}) { return Vector<T>::load_unaligned(from); }

  /// Widens floats to doubles.
  static Vector<T> load(const float* from, Vector<T> /*fill*/ = {})
    requires std::is_same_v<T, double>
  {
#if defined(__AVX512F__)
    return _mm512_cvtps_pd(_mm256_loadu_ps(from));
#elif defined(__AVX__)
    return _mm256_cvtps_pd(_mm_loadu_ps(from));
#else
    return {from[0], from[1]};
#endif
  }

  static void store(T* to, Vector<T> value) { value.store_unaligned(to); }
};

/// Whole vectors whose stores go round the cache, which saves reading the lines that they replace. The addresses must
/// be aligned, and `finish` must follow the last store.
template <class T>
struct Streamed : Whole<T> {
#ifdef __AVX__
  static void store(T* to, Vector<T> value) {
#ifdef __AVX512F__
    _mm512_stream_si512(reinterpret_cast<__m512i*>(to), __builtin_bit_cast(__m512i, value));
#else
    _mm256_stream_si256(reinterpret_cast<__m256i*>(to), __builtin_bit_cast(__m256i, value));
#endif
  }
  static void finish() { _mm_sfence(); }
#else
  static void finish() {}
#endif
};

/// The first `count` lanes. A load gives the others `fill`.
template <class T>
struct Partial {
  Index count;

#ifdef __AVX512F__
  __mmask16 mask() const { return static_cast<__mmask16>((1U << count) - 1); }

  template <class From>
  Vector<T> load(const From* from, Vector<T> fill = Vector<T>(0)) const {
    if constexpr (std::is_same_v<T, float>) {
      return _mm512_mask_loadu_ps(fill, mask(), from);
    } else if constexpr (std::is_same_v<From, float>) {
      return _mm512_mask_cvtps_pd(fill, mask(), _mm256_maskz_loadu_ps(mask(), from));
    } else {
      return _mm512_mask_loadu_pd(fill, mask(), from);
    }
  }

  void store(T* to, Vector<T> value) const {
    if constexpr (std::is_same_v<T, float>) {
      _mm512_mask_storeu_ps(to, mask(), value);
    } else {
      _mm512_mask_storeu_pd(to, mask(), value);
    }
  }
#elif defined(__AVX2__)
  /// All ones in the first `count` lanes of a vector of `Element`.
  template <class Element>
  __m256i mask() const {
    const auto words = static_cast<int>(count * Index{sizeof(Element) / 4});
    return _mm256_cmpgt_epi32(_mm256_set1_epi32(words), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
  }

  template <class From>
  Vector<T> load(const From* from) const {
    if constexpr (std::is_same_v<T, float>) {
      return _mm256_maskload_ps(from, mask<float>());
    } else if constexpr (std::is_same_v<From, float>) {
      return _mm256_cvtps_pd(_mm_maskload_ps(from, _mm256_castsi256_si128(mask<float>())));
    } else {
      return _mm256_maskload_pd(from, mask<double>());
    }
  }

  template <class From>
  Vector<T> load(const From* from, Vector<T> fill) const {
    return select(xsimd::batch_bool<T>(__builtin_bit_cast(typename Vector<T>::register_type, mask<T>())), load(from),
                  fill);
  }

  /// In pieces of 16, 8 and 4 bytes, since a masked store is very slow on AMD's processors.
  void store(T* to, Vector<T> value) const {
    const Index words = count * Index{sizeof(T) / 4};
    const auto all = __builtin_bit_cast(__m256i, value);
    auto* bytes = reinterpret_cast<std::byte*>(to);
    __m128i rest = _mm256_castsi256_si128(all);
    if ((words & 4) != 0) {
      _mm_storeu_si128(reinterpret_cast<__m128i*>(bytes), rest);
      rest = _mm256_extracti128_si256(all, 1);
      bytes += 16;
    }
    if ((words & 2) != 0) {
      _mm_storeu_si64(bytes, rest);
      rest = _mm_srli_si128(rest, 8);
      bytes += 8;
    }
    if ((words & 1) != 0) _mm_storeu_si32(bytes, rest);
  }
#else
  template <class From>
  Vector<T> load(const From* from, Vector<T> fill = Vector<T>(0)) const {
    T buffer[width<T>];
    fill.store_unaligned(buffer);
    for (Index i = 0; i < width<T>; ++i) buffer[i] = i < count ? from[i] : buffer[i];
    return Vector<T>::load_unaligned(buffer);
  }

  void store(T* to, Vector<T> value) const {
    T buffer[width<T>];
    value.store_unaligned(buffer);
    for (Index i = 0; i < width<T>; ++i) {
      if (i < count) to[i] = buffer[i];
    }
  }
#endif
};

/// Stores so many lanes, or all.
template <class T>
void store_first(T* to, Vector<T> value, Index count) {
  count >= width<T> ? Whole<T>::store(to, value) : Partial<T>{count}.store(to, value);
}

/// Keeps the compiler from splitting an address into a base and an index, or from working out many in advance.
template <class T>
T* in_a_register(T* address) {
  asm("" : "+r"(address));
  return address;
}

/// Calls `body(i, lanes)` for vectors of T that cover the elements from `first` to `last`.
template <class T, class Lanes = Whole<T>, class Body>
void sweep(Index first, Index last, const Body& body) {
  for (; first + width<T> <= last; first += width<T>) body(first, Lanes());
  if (first < last) body(first, Partial<T>{last - first});
}

/// Transposes a square of vectors. Each round interleaves the first half of the rows with the second.
template <class T, std::size_t... Lane>
void transpose_square(Vector<T>* rows, std::index_sequence<Lane...> /*lanes*/) {
  constexpr std::size_t size = sizeof...(Lane);
#pragma GCC unroll 4
  for (std::size_t round = 1; round < size; round *= 2) {
    typename Vector<T>::register_type old[size]{rows[Lane]...};
#pragma GCC unroll 8
    for (std::size_t i = 0; i < size / 2; ++i) {
      rows[2 * i] = __builtin_shufflevector(old[i], old[i + size / 2], (Lane / 2 + Lane % 2 * size)...);
      rows[2 * i + 1] = __builtin_shufflevector(old[i], old[i + size / 2], (size / 2 + Lane / 2 + Lane % 2 * size)...);
    }
  }
}

/// Transposes `count` lines, which are `step` apart. It calls `store(place, line, vector)` with the elements at a place
/// of the lines from that one on, and zeros after the last.
template <class T>
void read_across(const T* from, Index step, Index count, Index length, const auto& store) {
  for (Index line = 0; line < count; line += width<T>) {
    sweep<T>(0, length, [&](Index place, auto lanes) {
      Vector<T> square[width<T>];
#pragma GCC unroll 16
      for (Index i = 0; i < width<T>; ++i)
        square[i] = line + i < count ? lanes.load(from + (line + i) * step + place) : Vector<T>(0);
      transpose_square<T>(square, std::make_index_sequence<width<T>>());
#pragma GCC unroll 16
      for (Index i = 0; i < width<T>; ++i) {
        if (i < lanes.count) store(place + i, line, square[i]);
      }
    });
  }
}

/// The other way: each of the first `lines` lanes of `places` vectors becomes a dense line.
template <class T>
void write_across(const Vector<T>* vectors, Index places, Index lines, T* to) {
  read_across(reinterpret_cast<const T*>(vectors), width<T>, places, lines,
              [=](Index line, Index place, Vector<T> value) {
                store_first(to + line * places + place, value, places - place);
              });
}

/// Combines all lanes with `both`, by halves.
template <class T, class Both>
T fold_lanes(Vector<T> vector, Both both) {
  [&]<std::size_t... Lane>(std::index_sequence<Lane...>) {
    const auto fold = [&]<std::size_t Distance>() {
      if constexpr (Distance < sizeof...(Lane))
        vector = both(vector, Vector<T>(__builtin_shufflevector(vector.data, vector.data, (Lane ^ Distance)...)));
    };
    fold.template operator()<8>();
    fold.template operator()<4>();
    fold.template operator()<2>();
    fold.template operator()<1>();
  }(std::make_index_sequence<width<T>>());
  return vector.data[0];
}

/// A NaN may be lost, with the numbers before it.
template <class T>
T largest_of(const T* row, Index columns) {
  const auto larger = [](Vector<T> a, Vector<T> b) { return xsimd::max(a, b); };
  const Vector<T> lowest(-std::numeric_limits<T>::infinity());
  Vector<T> largest = lowest;
  sweep<T>(0, columns, [&](Index i, auto lanes) { largest = larger(largest, lanes.load(row + i, lowest)); });
  return fold_lanes(largest, larger);
}

template <class T>
T sum_of_lanes(Vector<T> vector) {
#if XSIMD_VERSION_MAJOR >= 9
  return xsimd::reduce_add(vector);
#else
  return xsimd::hadd(vector);
#endif
}

inline Index count_true(xsimd::batch_bool<float> lanes) {
#if defined(__AVX512F__)
  return __builtin_popcount(lanes.data);
#elif defined(__AVX2__)
  return __builtin_popcount(_mm256_movemask_ps(lanes));
#else
  return static_cast<Index>(sum_of_lanes<float>(select(lanes, Vector<float>(1), Vector<float>(0))));
#endif
}

}  // namespace
}  // namespace cotan::cpu
