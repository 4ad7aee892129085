#include <cotan/run/cpu/indexing.hpp>
#include <cotan/run/cpu/simd/vector.hpp>

namespace cotan::cpu {
namespace {

/// Stands in for `lanes` where a row is so short that masked vectors would wait for each other's stores.
template <class T>
struct OneLane {
  static T load(const T* from) { return *from; }
  static void store(T* to, T value) { *to = value; }
};

template <class T>
void sweep_row(Index size, const auto& body) {
  if (size > 2) return sweep<T>(0, size, body);
  for (Index i = 0; i < size; ++i) body(i, OneLane<T>());
}

template <class T>
void interpolate_block(const Interpolating<T>& all, const T* table, T* list) {
  const Index inner = all.lookup.inner;
  for (Index i = 0; i < all.lookup.count; ++i, list += inner) {
    const auto term = [&](Index tap, Index at, auto lanes) {
      const Index k = tap * all.lookup.count + i;
      return all.weights[k] * lanes.load(table + all.indices[k] * inner + at);
    };
    sweep_row<T>(inner, [&](Index at, auto lanes) {
      auto sum = term(0, at, lanes);
      for (Index tap = 1; tap < all.taps; ++tap) sum += term(tap, at, lanes);
      lanes.store(list + at, sum);
    });
  }
}

template <class T>
void spread_block(const Interpolating<T>& all, const T* list, T* table) {
  const Index inner = all.lookup.inner;
  sweep<T>(0, all.lookup.size * inner, [&](Index at, auto lanes) { lanes.store(table + at, Vector<T>(0)); });
  // Neighbours add to the same row, and would wait for each other's stores. So they are not taken in turn.
  constexpr Index apart = 8;
  for (Index first = 0; first < apart; ++first) {
    for (Index tap = 0; tap < all.taps; ++tap) {
      for (Index i = first, k = tap * all.lookup.count + i; i < all.lookup.count; i += apart, k += apart) {
        T* row = table + all.indices[k] * inner;
        const T weight = all.weights[k];
        sweep_row<T>(inner, [&](Index at, auto lanes) {
          lanes.store(row + at, lanes.load(row + at) + weight * lanes.load(list + i * inner + at));
        });
      }
    }
  }
}

}  // namespace

template <Isa, class T>
[[gnu::flatten]] void interpolate(const Interpolating<T>& given, const T* from, T* to) {
  const Interpolating<T> all = given;  // which no store can change
  all.lookup.scatter ? spread_block(all, from, to) : interpolate_block(all, from, to);
}

// The row is cut into k pieces, and `bound` is the least of their maxima. Each piece has an element that reaches it, or
// a NaN, so no element below it is among the k largest.
template <Isa, class T>
[[gnu::flatten]] Index top_candidates(const T* row, Index size, Index k, Index* positions) {
  T bound = std::numeric_limits<T>::infinity();
  for (Index piece = 0, length = size / k; piece < k; ++piece) {
    const T largest = largest_of(row + piece * length, length);
    bound = largest < bound ? largest : bound;
  }
  Index count = 0;
  sweep<T>(0, size, [&](Index first, auto lanes) {
    if (all(lanes.load(row + first) < Vector<T>(bound))) return;
    for (Index i = first; i < first + lanes.count; ++i) {
      positions[count] = i;
      count += row[i] < bound ? 0 : 1;
    }
  });
  return count;
}

template void interpolate<this_isa>(const Interpolating<float>&, const float*, float*);
template void interpolate<this_isa>(const Interpolating<double>&, const double*, double*);
template Index top_candidates<this_isa>(const float*, Index, Index, Index*);
template Index top_candidates<this_isa>(const double*, Index, Index, Index*);

}  // namespace cotan::cpu
