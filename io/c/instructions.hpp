// The instructions of a loop, on values that write C.
#pragma once

#include <cotan/io/c/value.hpp>
#include <cotan/ops/math/loop.hpp>

namespace cotan::c {

template <class T>
std::vector<T> operands_of(const detail_::Loop::Instruction& instruction, const std::vector<T>& values) {
  std::vector<T> operands;
  for (const int value : std::span(instruction.operands).first(instruction.arity)) operands.push_back(values[value]);
  return operands;
}

Value result_of(const detail_::Loop::Instruction& instruction, std::vector<Value> operands);
/// All of a loop's values, from those that it loads.
std::vector<Value> values_of(const detail_::Loop& loop, std::vector<Value> loads);

/// The larger, or NaN if either is. A chain of them waits least if it passes through `b`.
Value larger_of(const Value& a, const Value& b);

/// What the helper of this name computes, unless it leaves that to the C library.
std::optional<Value> by_formula(const std::string& helper, const Value& x);
Value is_far_angle(const Value& x);

}  // namespace cotan::c
