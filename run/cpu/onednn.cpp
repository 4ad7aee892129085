#include <omp.h>

#include <cotan/run/cpu/onednn.hpp>
#include <dnnl.hpp>

namespace cotan::cpu::onednn {
namespace {

/// oneDNN takes its thread count from OpenMP, both when it plans and when it runs. With one, it opens no region.
class OneThread {
 public:
  OneThread() { omp_set_num_threads(1); }
  OneThread(const OneThread&) = delete;
  OneThread& operator=(const OneThread&) = delete;
  ~OneThread() { omp_set_num_threads(outer_); }

 private:
  int outer_ = omp_get_max_threads();
};

void multiply(const Product<float>& p, float* /*panel*/) {
  const auto order = [](const Strided<float>& matrix) { return matrix.column_step == 1 ? 'N' : 'T'; };
  const auto pitch = [](const Strided<float>& matrix) { return std::max(matrix.row_step, matrix.column_step); };
  const OneThread alone;
  const dnnl::status status = dnnl::sgemm(order(p.a), order(p.b), p.rows, p.columns, p.depth, 1, p.a.data, pitch(p.a),
                                          p.b.data, pitch(p.b), p.accumulate ? 1 : 0, p.c, p.c_row_step);
  require(status == dnnl::status::success, "oneDNN's product failed with the status ", static_cast<int>(status));
}

}  // namespace

Gemm<float> gemm(const Device& device, const Product<float>& sizes) {
  // A side of 1 leaves it open which way a matrix is stored.
  return device.onednn && std::min({sizes.rows, sizes.columns, sizes.depth}) > 1 ? multiply : nullptr;
}

}  // namespace cotan::cpu::onednn
