// Uses all optional components.
#include <cotan/cotan.hpp>
#include <cotan/io/npz.hpp>
#include <cotan/io/onnx.hpp>
#include <cotan/train/mpi.hpp>

using namespace cotan;

int main() {
  export_onnx(ReLU(), {{DType::f32, {1}}}, "relu.onnx");
  write_npz("x.npz", {{"x", Tensor({2}, {-1.0F, 2.0F})}});
  const Tensor y = Predictor(OnnxModel("relu.onnx"))(read_npz("x.npz").at("x"));
  return mpi_world().all_sum(y) == Tensor({2}, {0.0F, 2.0F}) ? 0 : 1;
}
