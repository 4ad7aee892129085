#include <cotan/ops/math/loop.hpp>

namespace cotan::detail_ {

Access::Access(const Shape& sizes, const Dims& steps, Index first) : start(first) {
  if (sizes.contains(0)) {
    start = 0;
    shape = {0};
    strides = {1};
    return;
  }
  for (int axis = 0; axis < sizes.size(); ++axis) {
    if (sizes[axis] == 1) continue;
    if (!shape.empty() && strides.back() == steps[axis] * sizes[axis]) {
      shape.back() *= sizes[axis];
      strides.back() = steps[axis];
    } else {
      shape.push_back(sizes[axis]);
      strides.push_back(steps[axis]);
    }
  }
}

std::optional<Dims> Access::strides_over(const Shape& finer) const {
  Dims result = Dims::filled(finer.size(), 0);
  int own = shape.size() - 1;
  Index covered = 1;  // of that axis
  for (int axis = finer.size() - 1; axis >= 0 && own >= 0; --axis) {
    if (finer[axis] == 1) continue;
    result[axis] = strides[own] * covered;
    covered *= finer[axis];
    if (covered == shape[own]) {
      covered = 1;
      --own;
    } else if (shape[own] % covered != 0) {
      return std::nullopt;
    }
  }
  return result;
}

std::optional<Shape> common_axes(const Shape& a, const Shape& b) {
  if (a == b || b.size() <= 1) return a;
  Shape common;  // from the innermost outwards
  Index left_of_a = 1;
  Index left_of_b = 1;
  for (int i = a.size(), k = b.size(); i > 0 || k > 0 || left_of_a > 1;) {
    if (left_of_a == 1) left_of_a = a[--i];
    if (left_of_b == 1) left_of_b = b[--k];
    const Index size = std::min(left_of_a, left_of_b);
    if (left_of_a % size != 0 || left_of_b % size != 0 || common.size() == max_rank) return std::nullopt;
    common.push_back(size);
    left_of_a /= size;
    left_of_b /= size;
  }
  std::ranges::reverse(common);
  return common;
}

Loop Loop::copy(DType dtype, const Access& from, const Access& to, Combine combine) {
  return {{{0, dtype, from}}, {}, {{0, 0, to, combine}}};
}

Shape Loop::shape() const {
  Shape common = stores.at(0).access.shape;
  for (const Load& load : loads) common = common_axes(common, load.access.shape).value();
  for (const Store& store : stores) common = common_axes(common, store.access.shape).value();
  return common;
}

DType Loop::dtype_of(Value value) const {
  return value < std::ssize(loads) ? loads[value].dtype : instructions[value - loads.size()].result;
}

Index Loop::reads(Value value) const {
  Index count = std::ranges::count(stores, value, &Store::value);
  for (const Instruction& instruction : instructions) count += instruction.reads(value);
  return count;
}

void Loop::replace(Value instruction, Value earlier) {
  const auto renumber = [&](Value gone) {
    const auto move = [&](Value& value) { value = value == gone ? earlier : value - (value > gone ? 1 : 0); };
    for (Instruction& other : instructions) std::ranges::for_each(other.operands, move);
    for (Store& store : stores) move(store.value);
  };
  instructions.erase(instructions.begin() + (instruction - std::ssize(loads)));
  renumber(instruction);
  for (auto load = static_cast<Value>(loads.size()); load-- > 0;) {
    if (reads(load) > 0) continue;
    loads.erase(loads.begin() + load);
    renumber(load);
  }
}

bool Loop::may_overwrite(const Load& load, const Store& store) const {
  const auto value = static_cast<Value>(&load - loads.data());
  const auto same_buffer = [&](const Load& other) {
    return other.buffer == load.buffer && other.is_output == load.is_output;
  };
  const auto reads_it = [&](const Instruction& instruction) { return instruction.reads(value) > 0; };
  const Index writer = store.value - std::ssize(loads);
  return writer >= 0 && load.dtype == dtype_of(store.value) && store.combine == Combine::assign &&
         std::none_of(instructions.begin() + writer + 1, instructions.end(), reads_it) &&
         load.access.is_all_of(size()) && store.access.is_all_of(size()) &&
         std::ranges::count_if(loads, same_buffer) == 1 &&
         std::ranges::count(stores, store.output, &Store::output) == 1 &&
         std::ranges::count(stores, value, &Store::value) == 0;
}

}  // namespace cotan::detail_
