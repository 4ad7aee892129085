// A small register-blocked matrix product on one thread, and the kernel of the matmul op that is built on it.
#pragma once

#include <cotan/run/cpu/elementwise.hpp>
#include <cotan/run/cpu/parallel.hpp>
#include <optional>

namespace cotan::detail_ {
struct StepPreparation;
}

namespace cotan::cpu {

/// A matrix that may be transposed, or a part of a wider one.
template <class T>
struct Strided {
  const T* data;
  Index row_step;
  Index column_step;

  Block block() const {
    return {reinterpret_cast<std::byte*>(const_cast<T*>(data)), row_step * Index{sizeof(T)}, column_step};
  }
};

/// Where a convolution finds its windows without copying them. Element (i, k) of a is at `a_rows[i] + a_columns[k]`,
/// and row i of c at `c_rows[i]`, if there is such a table.
struct Offsets {
  const Index* a_rows;
  const Index* a_columns;
  const Index* c_rows;
};

/// c[rows, columns] = a[rows, depth] * b[depth, columns], or += with `accumulate`. No size is 0.
template <class T>
struct Product {
  Index rows;
  Index columns;
  Index depth;
  Strided<T> a;
  Strided<T> b;
  T* c;
  Index c_row_step;
  bool accumulate = false;
  /// Whether b is in panels with rows of whole vectors, as after `pack`. Each starts where its first column would.
  bool packed = false;
  Offsets offsets{};
  /// Whether a, which is transposed, is copied a block at a time. See `gains_from_copying_a`.
  bool copies_a = false;
  /// A row to add to each of c, or null, and whether a ReLU follows. Neither goes with `copies_a`.
  const T* bias = nullptr;
  bool rectified = false;

  /// Moves c and its bias to a later column.
  [[gnu::always_inline]] void skip_columns(Index count) {
    c += count;
    if (bias != nullptr) bias += count;
  }
};

/// b is packed in panels of at most this many rows and bytes across.
inline constexpr Index panel_depth = 256;
inline constexpr Index panel_row_bytes = 256;

template <class T>
inline constexpr Index panel_size = panel_depth * panel_row_bytes / Index{sizeof(T)};

/// Whether a matrix is too large to stay in a core's own cache.
template <class T>
[[gnu::always_inline]] constexpr bool exceeds_cache(Index rows, Index columns) {
  return rows * columns * Index{sizeof(T)} > 1 << 20;
}

/// Each step of the depth reads another line of a transposed a. Lines that are far apart can fall in the same few sets
/// of the cache, and evict each other before the next rows use them. A copy is worth it if many panels read it.
template <class T>
bool gains_from_copying_a(const Product<T>& p) {
  return p.a.column_step >= 512 && p.columns >= 512 && p.depth >= 64 && !p.packed;
}

/// A copy holds a panel's depth of this many rows. Its steps are an odd number of lines apart, so it uses every set.
template <class T>
inline constexpr Index copied_rows = 3072 / sizeof(T);
template <class T>
inline constexpr Index copy_step = copied_rows<T> + detail_::cache_line / sizeof(T);

/// `panel` is scratch memory for `panel_size<T>` elements. With `copies_a`, room for the copy follows it.
template <class T>
using Gemm = void (*)(const Product<T>& product, T* panel);

template <Isa, class T>
Gemm<T> gemm();

/// How a product reads a. All but the first go by its `offsets`, and the last two read up to a vector past those.
enum class Reading : std::uint8_t {
  strided,
  gathered,
  lanewise,  ///< each column of c has an a of its own, one element further on
  planar,    ///< likewise, but each vector of columns starts at the same element again
};

template <Isa, class T>
Gemm<T> gathering_gemm(Reading reading);

/// Copies columns of b into rows that are `across` apart, and pads those to whole vectors with zeros.
template <Isa, class T>
void pack(Strided<T> b, Index depth, Index columns, T* panel, Index across);

/// Takes the depth for its rows: out[columns] = a[depth] * b + c, where b is packed and c may be absent. A ReLU follows
/// if it is `rectified`.
template <Isa, class T>
BlockFunction row_function(Index columns, bool rectified);

/// Two vectors, or four of AVX-512's.
constexpr Index panel_columns(Isa isa, Index element_bytes) {
  return (isa == Isa::avx512 ? 4 : 2) * vector_bytes(isa) / element_bytes;
}

/// A packed matrix is [count, depth, across]. A lone panel is no wider than it must be.
struct Panels {
  Panels(Index columns, Isa isa, Index element_bytes)
      : across(
            std::min(panel_columns(isa, element_bytes), detail_::round_up(columns, vector_bytes(isa) / element_bytes))),
        count((columns + across - 1) / across) {}

  Index across, count;
};

template <class T>
Gemm<T> gemm_for(const Device& device) {
  return on_isa(device.isa, [](auto isa) { return gemm<isa, T>(); });
}

/// The kernel of a product or a convolution with an empty operand, whose result is zeros. There is none for other
/// nodes.
std::optional<Kernel> prepare_empty_product(detail_::StepPreparation& node);

/// Either input of the node may be stored with its last two axes swapped. The axes before those broadcast.
Kernel prepare_matmul(detail_::StepPreparation& node, bool transpose_a, bool transpose_b, bool packed);

struct BlockCalls;

Type packed_type(const Type& b, bool transposed, Isa isa);
Kernel prepare_pack(const Preparation& node, bool transposed);

}  // namespace cotan::cpu
