#include <cotan/engine/detail/shapes.hpp>
#include <cotan/ops/math/elementwise.hpp>
#include <cotan/run/cpu/loop.hpp>

namespace cotan::cpu {

using detail_::Loop;

/// Gives each value an operand: its place in a tensor where a function can use that, or else a temporary array.
class LoopKernel::Builder {
 public:
  Builder(LoopKernel& kernel, const Preparation& node, const Loop& loop)
      : kernel_(kernel), nest_(kernel.nest_), device_(node.device), loop_(loop), reads_left_(value_count()) {
    for (const Loop::Instruction& instruction : loop.instructions) {
      for (int i = 0; i < instruction.arity; ++i) ++reads_left_[instruction.operands.at(i)];
    }
    for (const Loop::Store& store : loop.stores) ++reads_left_[store.value];

    for (const Loop::Load& load : loop.loads)
      operand_of_.push_back(
          add_operand(load.is_output ? Address::output : Address::input, load.buffer, load.dtype, load.access));
    for (const Loop::Store& store : loop.stores) {
      if (store.value < std::ssize(loop.loads)) add_store(node, store);
    }
    for (const Loop::Instruction& instruction : loop.instructions) add_instruction(node, instruction);
    choose_blocks();
  }

  /// Roughly how many additions an element costs.
  Index cost = 1;

 private:
  std::size_t value_count() const { return loop_.loads.size() + loop_.instructions.size(); }

  int add_operand(Address::Base base, int buffer, DType dtype, const detail_::Access& access, Index offset = 0) {
    nest_.add(access);
    const Walk walk = nest_.walk(kernel_.operands_.size());
    const Index bytes = size_of(dtype);
    kernel_.operands_.push_back(
        {{base, buffer, offset}, walk.row_step * bytes, nest_.columns() == 1 ? 1 : walk.column_step, bytes});
    return static_cast<int>(kernel_.operands_.size()) - 1;
  }

  /// Its `buffer` is the number of the array. `choose_blocks` places it.
  int add_array(DType dtype) {
    if (free_arrays_.empty()) free_arrays_.push_back(arrays_++);
    kernel_.operands_.push_back({{Address::temporary, free_arrays_.back()}, 0, 1, size_of(dtype)});
    nest_.add({{nest_.size()}, {0}});  // every block starts at its start
    free_arrays_.pop_back();
    return static_cast<int>(kernel_.operands_.size()) - 1;
  }

  void add_operation(BlockFunction function, int result, std::span<const int> operands) {
    Operation operation{function, {static_cast<std::uint8_t>(result)}, operands.size() + 1, false};
    for (std::size_t i = 0; i < 3; ++i) operation.operands.at(i + 1) = operands[std::min(i, operands.size() - 1)];
    kernel_.operations_.push_back(operation);
    ++cost;
  }

  void add_copy(DType dtype, int to, int from) { add_operation(copy_function(dtype, device_.isa), to, {&from, 1}); }

  /// An operand for the value with a column step of 1, or if that is allowed of 0.
  int readable(Loop::Value value, bool may_broadcast) {
    const int operand = operand_of_[value];
    const Index step = kernel_.operands_[operand].column_step;
    if (step == 1 || (step == 0 && may_broadcast)) return operand;
    operand_of_[value] = add_array(loop_.dtype_of(value));
    add_copy(loop_.dtype_of(value), operand_of_[value], operand);
    return operand_of_[value];
  }

  void was_read(Loop::Value value) {
    const Operand& operand = kernel_.operands_[operand_of_[value]];
    if (--reads_left_[value] == 0 && operand.base == Address::temporary) free_arrays_.push_back(operand.buffer);
  }

  BlockFunction vector_function_of(const Loop::Instruction& instruction, bool one_dense_row) const {
    if (instruction.dtype != DType::f32 && instruction.dtype != DType::f64) return nullptr;
    return on_float(instruction.dtype, [&]<class T>(T) {
      return on_isa(device_.isa, [&](auto isa) { return vector_function<isa, T>(instruction.functor, one_dense_row); });
    });
  }

  /// Whether a function would go row by row, and could be working in place. A row's last vector then reaches into the
  /// next row, and the processor makes that row's load wait for the store, even though it is masked.
  bool would_stall(const Loop::Store& store, std::span<const Loop::Value> values, std::span<const int> operands) const {
    const auto is_flat = [&](int number) {
      const Operand& operand = kernel_.operands_[number];
      return operand.base == Address::temporary ||
             operand.row_step == nest_.columns() * operand.column_step * operand.element_bytes;
    };
    const auto may_be_overwritten = [&](Loop::Value value) {
      return value < std::ssize(loop_.loads) && loop_.may_overwrite(loop_.loads[value], store);
    };
    const Index row_bytes = nest_.columns() * size_of(loop_.dtype_of(store.value));
    return nest_.rows() > 1 && row_bytes % vector_bytes(device_.isa) != 0 && row_bytes < 1024 &&
           !std::ranges::all_of(operands, is_flat) && std::ranges::any_of(values, may_be_overwritten);
  }

  void add_instruction(const Preparation& node, const Loop::Instruction& instruction) {
    BlockFunction function = vector_function_of(instruction, /*one_dense_row=*/false);
    const std::span values(instruction.operands.data(), instruction.arity);
    std::vector<int> operands;
    bool may_broadcast = function != nullptr && instruction.arity == 2 && values[0] != values[1];
    for (const Loop::Value value : values) {
      operands.push_back(readable(value, may_broadcast));
      may_broadcast = may_broadcast && kernel_.operands_[operands.back()].column_step != 0;
    }
    const auto is_dense = [&](int operand) { return kernel_.operands_[operand].column_step == 1; };
    if (nest_.rows() == 1 && std::ranges::all_of(operands, is_dense))
      function = vector_function_of(instruction, /*one_dense_row=*/true);
    functors::All::visit(instruction.functor, [&](auto functor) { cost += functor.cost - 1; });

    // The result goes straight to a tensor that takes it row by row.
    const auto value = static_cast<Loop::Value>(operand_of_.size());
    const auto direct = std::ranges::find_if(loop_.stores, [&](const Loop::Store& store) {
      const Dims& strides = store.access.strides;
      return store.value == value && store.combine == Loop::Combine::assign && (strides.empty() || strides.back() == 1);
    });
    const bool is_direct = direct != loop_.stores.end() && !would_stall(*direct, values, operands);
    operand_of_.push_back(is_direct ? add_operand(Address::output, direct->output, instruction.result, direct->access)
                                    : add_array(instruction.result));
    if (function == nullptr) function = on_isa(device_.isa, [&](auto isa) { return plain_function<isa>(instruction); });
    add_operation(function, operand_of_.back(), operands);
    for (const Loop::Value operand : values) was_read(operand);
    for (const Loop::Store& store : loop_.stores) {
      if (store.value == value && (!is_direct || &store != &*direct)) add_store(node, store);
    }
  }

  void add_store(const Preparation& node, const Loop::Store& store) {
    const DType dtype = loop_.dtype_of(store.value);
    if (store.combine == Loop::Combine::assign) {
      add_copy(dtype, add_operand(Address::output, store.output, dtype, store.access), operand_of_[store.value]);
    } else {
      const Index count = node.outputs[store.output].size();
      cost += 2;
      const int source = readable(store.value, /*may_broadcast=*/false);
      const BlockFunction function = on_float(dtype, [&]<class T>(T) {
        return on_isa(device_.isa, [&](auto isa) { return reduce_function<isa, T>(store.combine); });
      });
      add_operation(function, add_operand(Address::scratch, 0, DType::f64, store.access, kernel_.totals_pitch_),
                    {&source, 1});
      kernel_.reductions_.push_back({store.output, node.outputs[store.output].dtype,
                                     store.combine == Loop::Combine::max, count, kernel_.totals_pitch_});
      kernel_.totals_pitch_ += detail_::round_up(count * Index{sizeof(double)}, detail_::cache_line);
    }
    was_read(store.value);
  }

  void choose_blocks() {
    constexpr Index most_bytes = 4096;  // of an array, or of the block of a tensor that a later function reads again
    const Index widest = std::ranges::max(kernel_.operands_, {}, &Operand::element_bytes).element_bytes;
    const Index room =
        std::min(most_bytes, most_temporary_bytes / std::max(arrays_, 1) / detail_::cache_line * detail_::cache_line);
    const Index elements = kernel_.operations_.size() == 1 ? std::max<Index>(nest_.size(), 1) : room / widest;
    // Across a transposed operand, a block is nearly square.
    const bool transposes =
        kernel_.operations_.size() > 1 && nest_.rows() > 1 &&
        std::ranges::any_of(kernel_.operands_, [](const Operand& one) { return std::abs(one.column_step) > 8; });
    kernel_.block_.columns =
        std::clamp<Index>(nest_.columns(), 1, transposes ? std::min<Index>(32, elements) : elements);
    kernel_.block_.rows = std::clamp<Index>(nest_.rows(), 1, elements / kernel_.block_.columns);

    const Index array_bytes =
        detail_::round_up(kernel_.block_.rows * kernel_.block_.columns * widest, detail_::cache_line);
    kernel_.temporary_bytes_ = arrays_ * array_bytes;
    for (Operand& operand : kernel_.operands_) {
      if (operand.base != Address::temporary) continue;
      operand.offset = operand.buffer * array_bytes;
      operand.row_step = kernel_.block_.columns * operand.element_bytes;
    }
    for (Operation& operation : kernel_.operations_) {
      operation.flat =
          kernel_.block_.columns == nest_.columns() && std::ranges::all_of(operation.operands, [&](int number) {
            const Operand& operand = kernel_.operands_[number];
            return operand.row_step == nest_.columns() * operand.column_step * operand.element_bytes;
          });
    }
  }

  LoopKernel& kernel_;
  LoopNest& nest_;
  const Device& device_;
  const Loop& loop_;
  std::vector<int> reads_left_;  // of each value
  std::vector<int> operand_of_;  // each value so far
  std::vector<int> free_arrays_;
  int arrays_ = 0;
};

Loop with_long_rows(Loop loop) {
  constexpr Index enough = 256;  // elements in a rectangle, to pay for finding it
  const Shape shape = loop.shape();
  const int rank = shape.size();
  if (rank < 3 || shape[-1] * shape[-2] >= enough) return loop;
  Axes order = all_axes(rank);
  const auto score = [&](Index axis) { return std::pair(std::min(shape[-1] * shape[axis], enough), axis); };
  Index* rows = std::ranges::max_element(order.begin(), order.end() - 1, {}, score);
  std::rotate(rows, rows + 1, order.end() - 1);
  const auto reorder = [&](detail_::Access& access) {
    access = {permute(shape, order), permute(access.strides_over(shape).value(), order), access.start};
  };
  for (Loop::Load& load : loop.loads) reorder(load.access);
  for (Loop::Store& store : loop.stores) reorder(store.access);
  return loop;
}

Loop with_pairs_joined(Loop loop, const Preparation& node) {
  const auto has_pairs = [](const Type& type) { return type.dtype == DType::f32 && type.size() % 2 == 0; };
  if (!loop.instructions.empty() || !std::ranges::all_of(node.inputs, has_pairs) ||
      !std::ranges::all_of(node.outputs, has_pairs))
    return loop;
  const Shape shape = loop.shape();
  if (shape.size() < 2 || shape.back() != 2) return loop;
  const auto join = [&, outer = shape.size() - 1](detail_::Access& access) {
    Dims strides = access.strides_over(shape).value();
    const auto is_odd = [](Index step) { return step % 2 != 0; };
    if (strides.back() != 1 || is_odd(access.start) || std::ranges::count_if(strides, is_odd) > 1) return false;
    for (Index& step : strides) step /= 2;
    access = {shape.slice(0, outer), strides.slice(0, outer), access.start / 2};
    return true;
  };
  Loop joined = loop;
  for (Loop::Load& load : joined.loads) {
    if (!join(load.access)) return loop;
    load.dtype = DType::f64;
  }
  for (Loop::Store& store : joined.stores) {
    if (store.combine != Loop::Combine::assign || !join(store.access)) return loop;
  }
  return joined;
}

LoopKernel::LoopKernel(Preparation& node, const Loop& loop, std::optional<Index> parts) : nest_(loop.shape()) {
  const Builder builder(*this, node, loop);
  share_out(loop, builder.cost, node.device);
  copies_ = parts.value_or(copies_);

  const Index scratch = node.reserve<std::byte>(copies_ * totals_pitch_);
  for (Operand& operand : operands_) operand.offset += operand.base == Address::scratch ? scratch : 0;
  for (Reduction& reduction : reductions_) {
    reduction.scratch += scratch;
    reduction.split = Split(reduction.count, reduction.count * copies_ / elements_per_thread, node.device);
  }
  if (copies_ == 1) totals_pitch_ = 0;
}

void LoopKernel::share_out(const Loop& loop, Index cost, const Device& device) {
  const Index size = nest_.size();
  const Index columns = nest_.columns();
  const Index worth = size / (2 * elements_per_thread / cost);
  const Index parts = std::min<Index>(worth, device.threads);
  const Shape shape = loop.shape();
  const auto all_keep = [&](int axis) {
    return !reductions_.empty() && parts > 1 && std::ranges::all_of(loop.stores, [&](const Loop::Store& store) {
      return store.access.strides_over(shape).value()[axis] != 0;
    });
  };
  // Threads take whole rows where there are enough, as in a product or a norm, and so find them in their caches.
  Index unit = columns > 0 && size / columns >= 4 * Index{device.threads} ? columns : detail_::cache_line;
  const bool by_slices = all_keep(0) && shape[0] >= 4 * parts;
  if (by_slices) unit = size / shape[0];
  const bool by_columns = !by_slices && all_keep(-1) && nest_.is_one_rectangle() &&
                          columns >= 8 * parts * std::max<Index>(nest_.rows(), 32);
  if (by_columns) {
    unit = detail_::cache_line;
    for (Operation& operation : operations_) operation.flat = false;
  }
  nest_.share_out(unit, by_columns, worth, device);
  copies_ = by_slices || by_columns ? 1 : nest_.parts();
}

void LoopKernel::operator()(const Call& call) const {
  start(call);
  nest_.run([&](const Rectangle& rectangle, Index part) { run_block(call, rectangle, part); }, block_);
  finish(call);
}

void LoopKernel::start(const Call& call) const {
  for (const Reduction& reduction : reductions_) {
    const double nothing = reduction.is_max ? -std::numeric_limits<double>::infinity() : 0;
    reduction.split.run([&](Index first, Index last, Index) {
      for (Index copy = 0; copy < copies_; ++copy)
        std::fill_n(call.scratch<double>(reduction.scratch + copy * totals_pitch_) + first, last - first, nothing);
    });
  }
}

void LoopKernel::finish(const Call& call) const {
  for (const Reduction& reduction : reductions_) {
    reduction.split.run([&](Index first, Index last, Index) {
      double* all = call.scratch<double>(reduction.scratch) + first;
      double* end = all + (last - first);
      for (Index copy = 1; copy < copies_; ++copy) {
        const double* more = call.scratch<double>(reduction.scratch + copy * totals_pitch_) + first;
        reduction.is_max ? std::transform(all, end, more, all, functors::Maximum())
                         : std::transform(all, end, more, all, std::plus());
      }
      on_float(reduction.dtype, [&]<class T>(T) { std::copy(all, end, call.out<T>(reduction.output) + first); });
    });
  }
}

std::optional<BlockCalls> LoopKernel::as_calls() const {
  const bool is_one_block = nest_.size() == block_.rows * block_.columns;
  if (!is_one_block || nest_.parts() > 1 || !reductions_.empty()) return std::nullopt;
  BlockCalls list{{}, temporary_bytes_};
  list.calls.reserve(operations_.size());
  for (const auto& [function, at, count, flat] : operations_) {
    list.calls.push_back({function, flat ? 1 : block_.rows, flat ? nest_.size() : block_.columns, {}});
    list.calls.back().operands.reserve(count);
    for (const int i : std::span(at).first(count)) {
      Operand operand = operands_[i];
      operand.offset += nest_.walk(i).start * operand.element_bytes;
      list.calls.back().operands.push_back({operand, operand.row_step, operand.column_step});
    }
  }
  return list;
}

void LoopKernel::run(const Call& call, Index first, Index last, Index part) const {
  nest_.cover(first, last, block_, [&](const Rectangle& rectangle) { run_block(call, rectangle, part); });
}

void LoopKernel::run_block(const Call& call, const Rectangle& rectangle, Index part) const {
  alignas(detail_::cache_line) std::array<std::byte, most_temporary_bytes> temporaries;
  std::array<Block, most_operands> blocks;
  for (std::size_t i = 0; const Operand& operand : operands_) {
    std::byte* data = operand.in(call, temporaries.data());
    if (operand.base == Address::scratch) data += part * totals_pitch_;
    if (operand.base != Address::temporary) data += nest_.walk(i, rectangle).start * operand.element_bytes;
    blocks[i++] = {data, operand.row_step, operand.column_step};
  }
  const Index rows = rectangle.rows;
  const Index columns = rectangle.columns;
  for (const auto& [function, at, count, flat] : operations_)
    function(flat ? 1 : rows, flat ? rows * columns : columns, blocks[at[0]], blocks[at[1]], blocks[at[2]],
             blocks[at[3]]);
}

}  // namespace cotan::cpu
