#include <cotan/ops/cpu/matmul.hpp>
#include <cotan/ops/cpu/onednn.hpp>
#include <cotan/ops/math/strides.hpp>

namespace cotan::cpu {
namespace {

Shape batch_of(const Type& matrices) { return matrices.shape.slice(0, matrices.rank() - 2); }

template <class T>
Strided<T> matrix(const Type& type, bool transposed) {
  const Index pitch = type.shape.back();
  return transposed ? Strided<T>{nullptr, 1, pitch} : Strided<T>{nullptr, pitch, 1};
}

/// Where, in a stack of matrices that broadcasts to `batch`, each matrix of the batch starts.
class BatchOffsets {
 public:
  BatchOffsets(const Type& stack, const Shape& batch)
      : batch_(batch), strides_(detail::broadcast_strides(batch_of(stack), batch)) {
    for (Index& stride : strides_) stride *= stack.shape[stack.rank() - 2] * stack.shape.back();
  }

  Index operator[](Index matrix) const {
    Index offset = 0;
    for (int axis = batch_.size() - 1; axis >= 0; matrix /= batch_[axis--])
      offset += matrix % batch_[axis] * strides_[axis];
    return offset;
  }

 private:
  Shape batch_;
  Dims strides_;
};

template <class T>
Kernel prepare_parts(Preparation& node, const Product<T>& sizes, Index worth, Gemm<T> gemm) {
  const Shape batch = batch_of(node.outputs[0]);
  const Index matrices = element_count(batch);
  // Threads share out the matrices. A single one is cut across its longer side, columns in whole panels.
  const Index panel_columns = panel_row_bytes / Index{sizeof(T)};
  const bool by_columns = matrices == 1 && sizes.columns > std::max(sizes.rows, panel_columns);
  const bool by_rows = matrices == 1 && !by_columns;
  const Index panels = (sizes.columns + panel_columns - 1) / panel_columns;
  const Split split(by_columns ? panels : (by_rows ? sizes.rows : matrices), worth, node.device);

  return [=, a_offsets = BatchOffsets(node.inputs[0], batch), b_offsets = BatchOffsets(node.inputs[1], batch),
          scratch = node.reserve<T>(split.parts() * panel_size<T>)](const Call& call) {
    split.run([&](Index first, Index last, Index part) {
      const Index row = by_rows ? first : 0;
      const Index column = by_columns ? first * panel_columns : 0;
      Product<T> product = sizes;
      if (by_rows) product.rows = last - first;
      if (by_columns) product.columns = std::min(last * panel_columns, sizes.columns) - column;
      if (matrices == 1) first = 0;
      for (Index i = first; i < std::min(last, matrices); ++i) {
        product.a.data = call.in<T>(0) + a_offsets[i] + row * sizes.a.row_step;
        product.b.data = call.in<T>(1) + b_offsets[i] + column * sizes.b.column_step;
        product.c = call.out<T>() + (i * sizes.rows + row) * sizes.columns + column;
        gemm(product, call.scratch<T>(scratch) + part * panel_size<T>);
      }
    });
  };
}

}  // namespace

std::optional<Kernel> prepare_empty_product(const Preparation& node) {
  if (node.inputs[0].size() > 0 && node.inputs[1].size() > 0 && node.outputs[0].size() > 0) return {};
  return
      [bytes = node.outputs[0].bytes()](const Call& call) { std::fill_n(call.out<std::byte>(), bytes, std::byte{}); };
}

Kernel prepare_matmul(Preparation& node, bool transpose_a, bool transpose_b) {
  if (std::optional<Kernel> kernel = prepare_empty_product(node)) return *std::move(kernel);
  const Type& a = node.inputs[0];
  const Type& c = node.outputs[0];
  return on_float(c.dtype, [&]<class T>(T) {
    const Product<T> sizes{.rows = c.shape[c.rank() - 2],
                           .columns = c.shape.back(),
                           .depth = a.shape[a.rank() - (transpose_a ? 2 : 1)],
                           .a = matrix<T>(a, transpose_a),
                           .b = matrix<T>(node.inputs[1], transpose_b),
                           .c = nullptr,
                           .c_row_step = c.shape.back()};
    const double products = static_cast<double>(c.size()) * static_cast<double>(sizes.depth);
    Gemm<T> gemm = gemm_for<T>(node.device);
    if constexpr (std::is_same_v<T, float>) {
      constexpr double large = 1 << 21;  // below this, oneDNN's cost for each call outweighs its better blocking
      const Gemm<T> theirs = products >= large && c.rank() == 2 ? onednn::gemm(node.device, sizes) : nullptr;
      if (theirs != nullptr) gemm = theirs;
    }
    return prepare_parts(node, sizes, convert<Index>(products / products_per_thread), gemm);
  });
}

}  // namespace cotan::cpu
