#include <chrono>
#include <cmath>
#include <cotan/engine/detail/shapes.hpp>
#include <cotan/run/instrument.hpp>

namespace cotan::detail_ {
namespace {

/// The first element that is NaN, if there is one.
std::optional<Dims> find_nan(Machine& machine, const void* elements, const Type& type) {
  return on_dtype(type.dtype, [&]<class T>(T) -> std::optional<Dims> {
    const View<const T> values(machine.read(elements, type.bytes()), type);
    const auto found = std::ranges::find_if(values, [](T value) { return std::isnan(convert<double>(value)); });
    return found == values.end() ? std::nullopt : std::optional(unravel(found - values.begin(), type.shape));
  });
}

}  // namespace

Kernel guarded_against_nan(Kernel kernel, const Preparation& node, Machine& machine) {
  return [kernel = std::move(kernel), node, &machine](const Call& call) {
    kernel(call);
    for (std::size_t output = 0; output < node.outputs.size(); ++output) {
      const std::optional<Dims> place = find_nan(machine, call.outputs[output], node.outputs[output]);
      if (!place) continue;
      for (std::size_t input = 0; input < node.inputs.size(); ++input) {
        if (const auto given = find_nan(machine, call.inputs[input], node.inputs[input]))
          fail("was given NaN at ", *given, " of input ", input);
      }
      fail("gave NaN at ", *place, " of output ", output);
    }
  };
}

Kernel timed(Kernel kernel, OpTime& time, Machine& machine) {
  return [kernel = std::move(kernel), &time, &machine](const Call& call) {
    const auto start = std::chrono::steady_clock::now();
    kernel(call);
    machine.wait();
    time.seconds += std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    ++time.calls;
  };
}

}  // namespace cotan::detail_
