#include <cotan/ops/math/elementwise.hpp>
#include <cotan/run/cpu/loop.hpp>
#include <cotan/run/cpu/matmul.hpp>

namespace cotan::cpu {
namespace {

Shape batch_of(const Type& matrices) { return matrices.shape.slice(0, matrices.rank() - 2); }

template <class T>
Strided<T> matrix(const Type& type, bool transposed) {
  const Index pitch = type.shape.back();
  return transposed ? Strided<T>{nullptr, 1, pitch} : Strided<T>{nullptr, pitch, 1};
}

/// Walks the matrices of the result, and counts those of each operand.
LoopNest each_matrix(const Preparation& node, bool packed) {
  const Shape batch = batch_of(node.outputs[0]);
  LoopNest nest(batch);
  nest.add(detail_::Access::broadcast(batch_of(node.inputs[0]), batch));
  nest.add(detail_::Access::broadcast(packed ? Shape() : batch_of(node.inputs[1]), batch));
  return nest;
}

/// A product, shared out between threads.
template <class T>
class SplitProduct {
 public:
  SplitProduct(detail_::StepPreparation& node, const Product<T>& sizes)
      : sizes_(sizes),
        matrices_(each_matrix(node, sizes.packed)),
        size_(sizes.rows * sizes.columns),
        panel_columns_(panel_columns(node.device.isa, sizeof(T))),
        gemm_(gemm_for<T>(node.device)),
        finish_(node.finish),
        each_row_(sizes.rows, size_ / elements_per_thread, node.device) {
    const Index matrices = node.outputs[0].size() / size_;
    const double products = static_cast<double>(node.outputs[0].size()) * static_cast<double>(sizes.depth);
    const auto worth = convert<Index>(products / products_per_thread);
    const Index parts = std::min<Index>(worth, node.device.threads);
    // Where it can, a thread takes the same rows of the batch as in the steps before and after.
    if (matrices > 1) {
      cut_ = Cut::matrices;
    } else if (parts > 1 && !sizes.packed && sizes.depth >= 2 * std::max(sizes.rows, sizes.columns) &&
               sizes.a.row_step == 1) {
      cut_ = Cut::depth;
    } else if (parts > 1 && sizes.columns > std::max(sizes.rows, panel_columns_) &&
               sizes.rows < (sizes.packed ? 6 : 96) * parts) {
      cut_ = Cut::columns;
    }
    const std::array counts{sizes.rows, (sizes.columns + panel_columns_ - 1) / panel_columns_, sizes.depth, matrices};
    split_ = Split(counts.at(static_cast<std::size_t>(cut_)), worth, node.device);
    epilogue_ = Epilogue(node, (cut_ == Cut::rows || cut_ == Cut::matrices ? split_ : each_row_).parts());

    if (!sizes.packed) panel_size_ = std::min(sizes.depth, panel_depth) * panel_columns_;
    sizes_.copies_a = gains_from_copying_a(sizes);
    if (sizes_.copies_a) panel_size_ = panel_size<T> + std::min(sizes.depth, panel_depth) * copy_step<T>;
    // A gap, since a core prefetches far past its own panel, and would take the next from the core that writes it.
    if (!sizes.packed && split_.parts() > 1) panel_size_ += panel_size<T>;
    panels_ = node.reserve<T>(split_.parts() * panel_size_);
    if (cut_ == Cut::depth) terms_ = node.reserve<T>((split_.parts() - 1) * size_);
  }

  void operator()(const Call& call) const {
    epilogue_.around(call, [&] {
      split_.run([&](Index first, Index last, Index part) { run(call, first, last, part); });
      if (cut_ == Cut::depth || (cut_ == Cut::columns && epilogue_.exists())) finish_rows(call);
    });
  }

 private:
  enum class Cut : std::uint8_t { rows, columns, depth, matrices };

  /// For the cuts after which no part has whole rows of the result.
  void finish_rows(const Call& call) const {
    each_row_.run([&](Index first, Index last, Index part) {
      T* c = call.out<T>() + first * sizes_.columns;
      const Index count = (last - first) * sizes_.columns;
      for (Index other = 1; cut_ == Cut::depth && other < split_.parts(); ++other)
        std::transform(c, c + count, term(call, other) + first * sizes_.columns, c, std::plus());
      epilogue_.run(call, first * sizes_.columns, last * sizes_.columns, part);
    });
  }

  T* term(const Call& call, Index part) const { return call.scratch<T>(terms_) + (part - 1) * size_; }

  void run(const Call& call, Index first, Index last, Index part) const {
    T* panel = call.scratch<T>(panels_) + part * panel_size_;
    Product<T> p = sizes_;
    p.a.data = call.in<T>(0);
    p.b.data = call.in<T>(1);
    p.c = call.out<T>();
    p.bias = finish_.bias_in<T>(call);
    p.rectified = finish_.rectified;
    switch (cut_) {
      case Cut::rows: return run_rows(call, p, first, last, part, panel);
      case Cut::columns:
        p.columns = std::min(last * panel_columns_, sizes_.columns) - first * panel_columns_;
        p.b.data += first * panel_columns_ * p.b.column_step;
        p.skip_columns(first * panel_columns_);
        return gemm_(p, panel);
      case Cut::depth:
        p.depth = last - first;
        p.a.data += first * p.a.column_step;
        p.b.data += first * p.b.row_step;
        if (part > 0) p.c = term(call, part);
        return gemm_(p, panel);
      case Cut::matrices: return run_matrices(call, p, first, last, part, panel);
    }
  }

  /// The epilogue takes small matrices many at a time.
  void run_matrices(const Call& call, Product<T>& p, Index first, Index last, Index part, T* panel) const {
    constexpr Index worth_a_call = 2048;  // elements
    matrices_.cover(first, last, {1, std::max<Index>(worth_a_call / size_, 1)}, [&](const Rectangle& some) {
      const Walk a = matrices_.walk(0, some);
      const Walk b = matrices_.walk(1, some);
      for (Index i = 0; i < some.columns; ++i) {
        p.a.data = call.in<T>(0) + (a.start + i * a.column_step) * p.rows * p.depth;
        p.b.data = call.in<T>(1) + (b.start + i * b.column_step) * p.depth * p.columns;
        p.c = call.out<T>() + (some.start + i) * size_;
        gemm_(p, panel);
      }
      const Index end = some.start + some.columns;
      if (end == last || (end - first) * size_ >= worth_a_call / 2)
        epilogue_.run(call, std::exchange(first, end) * size_, end * size_, part);
    });
  }

  /// With an epilogue it takes so many rows at a time that they are in the cache, and yet packing b is worth it.
  void run_rows(const Call& call, Product<T>& p, Index first, Index last, Index part, T* panel) const {
    constexpr Index in_cache = 192;
    const bool at_once = !epilogue_.exists() || exceeds_cache<T>(p.depth, p.columns);
    for (; first < last; first += p.rows) {
      p.rows = at_once || last - first < 2 * in_cache ? last - first : in_cache;
      p.a.data = call.in<T>(0) + first * p.a.row_step;
      p.c = call.out<T>() + first * p.columns;
      gemm_(p, panel);
      epilogue_.run(call, first * p.columns, (first + p.rows) * p.columns, part);
    }
  }

  Product<T> sizes_;
  LoopNest matrices_;
  Index size_;  // of one matrix of the result
  Index panel_columns_;
  Gemm<T> gemm_;
  detail_::Finish finish_;
  Cut cut_ = Cut::rows;
  Split split_, each_row_;
  Epilogue epilogue_;
  Index panel_size_ = 0;
  Index panels_ = 0, terms_ = 0;  // in scratch memory
};

template <class T>
Kernel prepare_row(detail_::StepPreparation& node, Index depth, Index columns) {
  const detail_::Finish& finish = node.finish;
  const BlockFunction function =
      on_isa(node.device.isa, [&](auto isa) { return row_function<isa, T>(columns, finish.rectified); });
  BlockCalls row{{{function, depth, columns, {{{Address::output}}, {{Address::input, 0}}, {{Address::input, 1}}}}}};
  if (finish.bias) row.calls[0].operands.push_back({{Address::input, *finish.bias, finish.start * Index{sizeof(T)}}});
  if (node.epilogue == nullptr) return row;
  return [row, columns, epilogue = Epilogue(node, 1)](const Call& call) {
    row(call);
    epilogue.around(call, [&] { epilogue.run(call, 0, columns, 0); });
  };
}

}  // namespace

std::optional<Kernel> prepare_empty_product(detail_::StepPreparation& node) {
  if (node.inputs[0].size() > 0 && node.inputs[1].size() > 0 && node.outputs[0].size() > 0) return {};
  return
      [bytes = node.outputs[0].bytes(), size = node.outputs[0].size(), epilogue = Epilogue(node, 1)](const Call& call) {
        std::fill_n(call.out<std::byte>(), bytes, std::byte{});
        epilogue.around(call, [&] { epilogue.run(call, 0, size, 0); });
      };
}

Kernel prepare_matmul(detail_::StepPreparation& node, bool transpose_a, bool transpose_b, bool packed) {
  if (std::optional<Kernel> kernel = prepare_empty_product(node)) return *std::move(kernel);
  const Type& a = node.inputs[0];
  const Type& c = node.outputs[0];
  return on_float(c.dtype, [&]<class T>(T) -> Kernel {
    const Shape& b = node.inputs[1].shape;
    const Product<T> sizes{.rows = c.shape[c.rank() - 2],
                           .columns = c.shape.back(),
                           .depth = a.shape[a.rank() - (transpose_a ? 2 : 1)],
                           .a = matrix<T>(a, transpose_a),
                           .b = packed ? Strided<T>{nullptr, b[2], b[1]} : matrix<T>(node.inputs[1], transpose_b),
                           .c = nullptr,
                           .c_row_step = c.shape.back(),
                           .packed = packed};
    if (!packed || sizes.rows > 1) return SplitProduct<T>(node, sizes);
    return prepare_row<T>(node, sizes.depth, sizes.columns);
  });
}

Type packed_type(const Type& b, bool transposed, Isa isa) {
  const Panels panels(b.shape[transposed ? 0 : 1], isa, size_of(b.dtype));
  return {b.dtype, {panels.count, b.shape[transposed ? 1 : 0], panels.across}};
}

Kernel prepare_pack(const Preparation& node, bool transposed) {
  const Type& b = node.inputs[0];
  const Split panels(node.outputs[0].shape[0], b.size() / elements_per_thread, node.device);
  return on_float(b.dtype, [&]<class T>(T) -> Kernel {
    return [=, function = on_isa(node.device.isa, [](auto isa) { return &pack<isa, T>; }),
            steps = matrix<T>(b, transposed), depth = b.shape[transposed ? 1 : 0],
            columns = b.shape[transposed ? 0 : 1], across = node.outputs[0].shape[2]](const Call& call) {
      panels.run([&](Index first, Index last, Index) {
        for (Index column = first * across; column < last * across; column += across) {
          function({call.in<T>(0) + column * steps.column_step, steps.row_step, steps.column_step}, depth,
                   std::min(across, columns - column), call.out<T>() + column * depth, across);
        }
      });
    };
  });
}

}  // namespace cotan::cpu
