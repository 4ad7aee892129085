// A thread runs a Loop's instructions for one element. All threads take the same branches.
#include <bit>
#include <cotan/engine/launch.cuh>
#include <cotan/ops/math/elementwise.hpp>
#include <cotan/run/cuda/divisor.hpp>
#include <cotan/run/cuda/kernels.hpp>

namespace cotan::cuda {
namespace {

using detail_::Loop;

/// A value of any dtype. An f64 holds every narrower float exactly, and an i64 a bool.
struct Number {
  Index bits;

  template <class T>
  COTAN_SHARED static Number of(T value) {
    if constexpr (std::is_integral_v<T>) {
      return {value};
    } else {
      return {std::bit_cast<Index>(convert<double>(value))};
    }
  }

  template <class T>
  COTAN_SHARED T as() const {
    if constexpr (std::is_integral_v<T>) {
      return static_cast<T>(bits);
    } else {
      return convert<T>(std::bit_cast<double>(bits));
    }
  }
};

/// `on_dtype`, for a GPU's thread.
template <class Function>
COTAN_SHARED void with_dtype(DType dtype, const Function& function) {
  switch (dtype) {
    case DType::f32: return function(float{});
    case DType::f64: return function(double{});
    case DType::f16: return function(Half{});
    case DType::bf16: return function(BFloat16{});
    case DType::i64: return function(Index{});
    default: return function(bool{});
  }
}

template <class Functor, class T>
COTAN_SHARED Number call_on(Number a, Number b) {
  if constexpr (Functor::arity == 1) {
    return Number::of(Functor()(a.as<T>()));
  } else {
    return Number::of(Functor()(a.as<T>(), b.as<T>()));
  }
}

template <class Functor>
COTAN_SHARED Number evaluate(const Loop::Instruction& instruction, Number a, Number b, Number c) {
  using functors::Signature;
  const bool floating = is_floating(instruction.dtype);
  if constexpr (Functor::signature == Signature::cast) {
    with_dtype(instruction.result, [&](auto to) {
      using To = decltype(to);
      c = Number::of(floating ? convert<To>(a.as<double>()) : convert<To>(a.as<Index>()));
    });
    return c;
  } else if constexpr (Functor::signature == Signature::select) {
    return a.as<bool>() ? b : c;
  } else if constexpr (Functor::signature == Signature::predicate || Functor::signature == Signature::masks) {
    return floating ? call_on<Functor, double>(a, b) : call_on<Functor, Index>(a, b);
  } else {
    if constexpr (Functor::signature == Signature::numbers) {
      if (!floating) return call_on<functors::OnIntegers<Functor>, Index>(a, b);
    }
    return instruction.dtype == DType::f32 ? call_on<Functor, float>(a, b) : call_on<Functor, double>(a, b);
  }
}

/// The loop travels as the launch's argument, with room for `Room` loads, instructions and stores each.
template <std::size_t Room>
struct Thread {
  using Position = std::array<Index, max_rank>;

  struct Operand {
    void* data;
    Index start;
    Position strides;
    DType dtype;
    Loop::Value value;
  };

  int rank = 0;
  std::array<Divisor, max_rank> shape{};
  int load_count = 0, instruction_count = 0, store_count = 0;
  std::array<Operand, Room> loads{}, stores{};
  std::array<Loop::Instruction, Room> instructions{};

  explicit Thread(const Loop& loop) {
    const Shape axes = loop.shape();
    rank = axes.size();
    std::ranges::copy(axes, shape.begin());
    const auto operand = [&](const detail_::Access& access, Loop::Value value) {
      Operand result{nullptr, access.start, {}, loop.dtype_of(value), value};
      std::ranges::copy(access.strides_over(axes).value(), result.strides.begin());
      return result;
    };
    for (; load_count < std::ssize(loop.loads); ++load_count)
      loads.at(load_count) = operand(loop.loads[load_count].access, load_count);
    for (const Loop::Instruction& instruction : loop.instructions) instructions.at(instruction_count++) = instruction;
    for (const Loop::Store& store : loop.stores) stores.at(store_count++) = operand(store.access, store.value);
  }

  template <class T>
  COTAN_SHARED T& element(const Operand& operand, const Position& position) const {
    Index offset = operand.start;
    for (int axis = 0; axis < rank; ++axis) offset += position[axis] * operand.strides[axis];
    return static_cast<T*>(operand.data)[offset];
  }

  COTAN_SHARED void operator()(Index i) const {
    Position position{i};
    for (int axis = rank - 1; axis > 0; --axis) {
      position[axis] = position[0] % shape[axis];
      position[0] = position[0] / shape[axis];
    }
    std::array<Number, 2 * Room> values;
    for (int k = 0; k < load_count; ++k)
      with_dtype(loads[k].dtype,
                 [&](auto type) { values[k] = Number::of(element<decltype(type)>(loads[k], position)); });
    for (int k = 0; k < instruction_count; ++k) {
      const Loop::Instruction& instruction = instructions[k];
      const auto operand = [&](int number) {
        return values[instruction.operands[number < instruction.arity ? number : 0]];
      };
      functors::All::visit(instruction.functor, [&](auto functor) {
        values[load_count + k] = evaluate<decltype(functor)>(instruction, operand(0), operand(1), operand(2));
      });
    }
    for (int k = 0; k < store_count; ++k) {
      with_dtype(stores[k].dtype, [&](auto type) {
        element<decltype(type)>(stores[k], position) = values[stores[k].value].template as<decltype(type)>();
      });
    }
  }
};

template <std::size_t Room>
Kernel loop_kernel(const Loop& loop) {
  return [loop](const Call& call) {
    Thread<Room> thread(loop);
    for (int k = 0; k < thread.load_count; ++k)
      thread.loads[k].data = const_cast<void*>(call.inputs[loop.loads[k].buffer]);
    for (int k = 0; k < thread.store_count; ++k) thread.stores[k].data = call.outputs[loop.stores[k].output];
    for_each(*call.queue, loop.size(), thread);
  };
}

}  // namespace

Kernel prepare_loop(const Loop& loop) {
  constexpr std::size_t few = 6;
  const bool is_short = std::max({loop.loads.size(), loop.instructions.size(), loop.stores.size()}) <= few;
  return is_short ? loop_kernel<few>(loop) : loop_kernel<std::max(Loop::most_loads, Loop::most_instructions)>(loop);
}

}  // namespace cotan::cuda
