#include <cotan/run/cpu/fourier.hpp>

namespace cotan::cpu {
namespace {

Index complex_size(const detail_::Fourier& op) { return op.is_real ? op.length / 2 : op.length; }

/// The prime factors, with pairs of 2 as 4.
std::vector<Index> radices_of(Index size) {
  std::vector<Index> radices;
  for (const Index factor : detail_::prime_factors(size)) {
    if (factor == 2 && !radices.empty() && radices.back() == 2) {
      radices.back() = 4;
    } else {
      radices.push_back(factor);
    }
  }
  std::ranges::sort(radices);
  return radices;
}

/// Each position with its digits reversed.
std::vector<Index> places_for(Index size, const std::vector<Index>& radices) {
  std::vector<Index> places(size);
  for (Index i = 0; i < size; ++i) {
    Index rest = i;
    for (const Index radix : radices) {
      places[i] = places[i] * radix + rest % radix;
      rest /= radix;
    }
  }
  return places;
}

}  // namespace

bool has_fourier_kernel(const detail_::Fourier& op, const Types& inputs) {
  constexpr Index most_in_cache = 4096;
  constexpr Index most_for_idle_lanes = 256;
  constexpr Index few_rows = 4;
  const Index size = complex_size(op);
  if (detail_::any_half(inputs) || inputs[0].size() == 0 || size < 2 || (op.is_real && op.length % 2 == 1))
    return false;
  return detail_::prime_factors(size).back() <= detail_::longest_direct_prime &&
         size <= (element_count(op.batch(inputs[0])) < few_rows ? most_for_idle_lanes : most_in_cache);
}

Kernel prepare_fourier(const detail_::Fourier& op, Preparation& node) {
  const Type& x = node.inputs[0];
  const Index size = complex_size(op);
  const Index rows = element_count(op.batch(x));
  const std::vector<Index> radices = radices_of(size);
  return on_float(x.dtype, [&]<class T>(T) -> Kernel {
    std::vector<T> roots(4 * size);
    for (Index i = 0; i < 4 * size; ++i) roots[i] = static_cast<T>(detail_::root_of_unity(i / 2, 2 * size).at(i % 2));
    const Index lanes = vector_bytes(node.device.isa) / size_of(x.dtype);
    const Split split((rows + lanes - 1) / lanes, x.size() / elements_per_thread, node.device);
    const Index room = 2 * (size + 1) * lanes;
    return [=, places = places_for(size, radices), work = node.reserve<T>(split.parts() * room),
            in = element_count(op.side(false)), out = element_count(op.side(true)),
            kernel = on_isa(node.device.isa, [](auto isa) { return &transform_rows<isa, T>; })](const Call& call) {
      const FourierPlan<T> plan{op.is_real, op.transposed, size, radices.data(), places.data(), roots.data()};
      split.run([&](Index first, Index last, Index part) {
        const Index row = first * lanes;
        kernel(plan, std::min(last * lanes, rows) - row, call.in<T>(0) + row * in, call.out<T>() + row * out,
               call.scratch<T>(work) + part * room);
      });
    };
  });
}

}  // namespace cotan::cpu
