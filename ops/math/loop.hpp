// A loop over elements, as data: some loads, a short list of instructions, and some stores. Every elementwise op, copy
// and fused step is one, and each back end reads the same list.
#pragma once

#include <cotan/engine/type.hpp>
#include <cotan/ops/math/strides.hpp>
#include <optional>

namespace cotan::detail_ {

/// Where in a tensor each of a loop's elements is. Axes that are walked alike are merged, so a reshape changes nothing.
struct Access {
  Access(const Shape& sizes, const Dims& steps, Index first = 0);
  static Access dense(Index size) { return {{size}, {1}}; }
  static Access broadcast(const Shape& from, const Shape& to) { return {to, broadcast_strides(from, to)}; }

  /// Whether it is all of a tensor of so many elements, in order.
  bool is_all_of(Index size) const {
    return start == 0 && (shape.empty() ? size == 1 : shape.size() == 1 && shape[0] == size && strides[0] == 1);
  }
  /// The same walk along other axes, if each of those lies within one of its own.
  std::optional<Dims> strides_over(const Shape& finer) const;
  bool operator==(const Access&) const = default;

  Index start;
  Shape shape;
  Dims strides;
};

/// The fewest axes that each lie within one axis of `a` and one of `b`. Both have the same count of elements, not 0.
std::optional<Shape> common_axes(const Shape& a, const Shape& b);

struct Loop {
  /// Values are numbered: first the loads, and then the instructions.
  using Value = int;

  struct Load {
    int buffer;
    DType dtype;
    Access access;
    /// Whether the buffer is an output of the step, which a product or a norm has just written.
    bool is_output = false;

    bool operator==(const Load&) const = default;
  };

  struct Instruction {
    std::size_t functor;  ///< its position in functors::All
    DType dtype;          ///< of the last operand
    DType result;
    std::array<Value, 3> operands;
    int arity;

    Index reads(Value value) const { return std::count(operands.begin(), operands.begin() + arity, value); }
    bool operator==(const Instruction&) const = default;
  };

  /// A reduction meets each place many times, and gathers in f64.
  enum class Combine : std::uint8_t { assign, sum, max };

  struct Store {
    int output;
    Value value;
    Access access;
    Combine combine = Combine::assign;

    bool operator==(const Store&) const = default;
  };

  /// A loop for a node with one input and one output, each with its own access.
  static Loop copy(DType dtype, const Access& from, const Access& to, Combine combine = Combine::assign);

  /// Axes along which every load and store has strides.
  Shape shape() const;
  Index size() const { return element_count(stores.at(0).access.shape); }
  DType dtype_of(Value value) const;
  /// How often instructions and stores read a value.
  Index reads(Value value) const;

  /// Removes an instruction, and the loads that only it has read. Its readers get an earlier value in its place.
  void replace(Value instruction, Value earlier);

  /// Whether the loop has read each element of a load by the time that it writes the same element of an output.
  bool may_overwrite(const Load& load, const Store& store) const;
  bool operator==(const Loop&) const = default;

  static constexpr std::size_t most_loads = 40;
  /// Its instructions and its stores are each at most so many.
  static constexpr std::size_t most_instructions = 40;

  std::vector<Load> loads;
  std::vector<Instruction> instructions;
  std::vector<Store> stores;
};

}  // namespace cotan::detail_
