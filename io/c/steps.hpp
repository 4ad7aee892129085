// The bodies of the C functions that do a step each.
#pragma once

#include <cotan/io/c/ops.hpp>
#include <cotan/io/c/text.hpp>

namespace cotan::c {

/// A function's parameter.
struct Array {
  std::string name;
  DType dtype;
  Index size;
  /// Its elements, if they are known. A step may ask for others in their place.
  std::shared_ptr<const Tensor> constant{};
};

/// Arrays that are the same memory have one name. `outputs` is as in a Statement.
std::string print_loop(const detail::Loop& loop, const std::vector<Array>& inputs, const std::vector<Array>& outputs);

/// Lays constant inputs out in the order in which it reads them.
std::string print_contraction(const Contraction& op, std::vector<Array>& inputs, const Array& output);

/// Nothing unless the op is one of ops/nodes/history.hpp. It is `in_place` if its output is its first input's memory.
std::optional<std::string> print_history_op(const OpPtr& op, const Types& inputs, bool in_place = false);

/// The small functions that `code` calls, ready to go before it.
std::string helpers_for(const std::string& code);

}  // namespace cotan::c
