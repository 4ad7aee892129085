// How cotan meets other GPUs, and cuBLAS and cuDNN in the moods that only the simulator can put them in.
#include <cudnn.h>

#include <cotan/engine/cuda/choice.hpp>

#include "simulator/simulator.hpp"
#include "support.hpp"

using simulator::state;

namespace {

Results convolve_and_multiply(const Device& device) {
  return run_layer(Sequential{Conv2d(32), Flatten(), Linear(2)}, {randn({2, 32, 5, 5}, 1)}, {}, Phase::train,
                   {.device = device});
}

/// How many of the three directions cuDNN takes, when it fails like this.
Index convolutions_despite(const simulator::State::CudnnFailure& failure) {
  state = {.free_bytes = state.free_bytes, .cudnn_failure = failure};
  convolve_and_multiply({});
  return state.convolutions;
}

}  // namespace

TEST_CASE("a GPU is usable only if the build has code for it") {
  for (const int architecture : {75, 80, 86, 89, 90, 100, 121}) {
    state.architecture = architecture;
    CHECK(cuda_obstacle().empty());
  }
  state.architecture = 70;
  CHECK_FAILS("is sm_70: it needs sm_75 or later", device_named("cuda"));
  state.architecture = 90;

  const auto served = [](const std::string& architectures) {
    std::string gpus;
    for (const int gpu : {75, 80, 86, 90, 100, 103, 120})
      gpus += cuda::has_code_for(architectures, gpu) ? message(gpu, " ") : "";
    return gpus;
  };
  CHECK(served("80-real 90") == "80 86 90 100 103 120 ");
  CHECK(served("86-real 103-virtual") == "86 103 120 ");
  CHECK(served("75-real 100a") == "75 100 ");
  CHECK(served("90a-real 100f") == "90 100 103 ");
  CHECK(served("OFF") == "75 80 86 90 100 103 120 ");
}

TEST_CASE("cuBLAS and cuDNN do their part, in TF32 only on request") {
  state = {.free_bytes = state.free_bytes};
  convolve_and_multiply({});
  CHECK(state.products == 3);
  CHECK(state.convolutions == 3);
  CHECK(state.allowed_tf32 == 0);
  convolve_and_multiply({.tf32 = true});
  CHECK(state.allowed_tf32 > 3);  // all products, and the convolutions for which cuDNN ranks tensor cores first
  run_layer(BatchNorm(), {randn({4, 3}, 1)});
  CHECK(state.batch_norms == 0);
  run_layer(BatchNorm({.cudnn = true}), {randn({4, 3}, 1)});
  CHECK(state.batch_norms == 2);
}

TEST_CASE("cuBLAS has the workspace that Hopper wants, outside any program's arena") {
  const Var x = Graph().input("x", {4, 4});
  evaluate_all(matmul(x, x), {{x, ones({4, 4})}}, {.device = {.cuda = true}, .max_arena_bytes = 1000});
  CHECK(state.cublas_workspace_bytes == 32 << 20);
}

TEST_CASE("cuDNN's batch norm is persistent on channels-last images, and on nothing else") {
  const auto persistent_calls = [](const Shape& shape, Index channels, std::size_t reserve = 0) {
    state = {.free_bytes = state.free_bytes, .batch_norm_reserve_bytes = reserve};
    run_layer(BatchNorm({.axes = NormAxes::all_but(channels), .cudnn = true}), {randn(shape, 1)});
    CHECK(state.batch_norm_workspaces == (reserve == 0 ? 2 : 0));
    return state.persistent_batch_norms;
  };
  CHECK(persistent_calls({2, 3, 3, 4}, 3, /*reserve=*/100) == 2);
  CHECK(persistent_calls({2, 3, 3, 4}, 3) == 2);
  CHECK(persistent_calls({2, 4, 3, 3}, 1) == 0);
  CHECK(persistent_calls({2, 3, 3, 1}, 3) == 0);
  CHECK(persistent_calls({5, 4}, 1) == 0);
}

TEST_CASE("our own convolution stands in where cuDNN has none that is deterministic and precise") {
  const Results expected = convolve_and_multiply({});
  for (const int note : {CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC, CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS,
                         CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION, CUDNN_NUMERICAL_NOTE_TENSOR_CORE}) {
    state = {.free_bytes = state.free_bytes, .note_of_every_engine = note};
    CHECK(near(convolve_and_multiply({}), expected, 1e-6));
    CHECK(state.convolutions == 0);
    convolve_and_multiply({.tf32 = true});
    CHECK(state.convolutions == (note == CUDNN_NUMERICAL_NOTE_TENSOR_CORE ? 3 : 0));
  }
  state.note_of_every_engine.reset();
}

TEST_CASE("it stands in for shapes that cuDNN declines, but not for a cuDNN that cannot work") {
  for (const int stage : {CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR,
                          CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR}) {
    CHECK(convolutions_despite({stage, CUDNN_STATUS_NOT_SUPPORTED}) == 0);
    CHECK(convolutions_despite({stage, CUDNN_STATUS_NOT_SUPPORTED_SHAPE}) == 0);
    for (const cudnnStatus_t status :
         {CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDA_DRIVER, CUDNN_STATUS_NOT_SUPPORTED_INCOMPATIBLE_CUDART,
          CUDNN_STATUS_NOT_SUPPORTED_ARCH_MISMATCH, CUDNN_STATUS_NOT_SUPPORTED_RUNTIME_PREREQUISITE_MISSING,
          CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE, CUDNN_STATUS_SUBLIBRARY_LOADING_FAILED})
      CHECK_FAILS(cudnnGetErrorString(status), convolutions_despite({stage, status}));
  }
  CHECK(convolutions_despite({CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR,
                              CUDNN_STATUS_NOT_SUPPORTED_SUBLIBRARY_UNAVAILABLE, /*times=*/1}) == 3);
}

TEST_CASE("cuDNN has such an engine for each direction on each architecture") {
  for (const int architecture : {75, 80, 86, 100, 120, 90}) {
    state = {.free_bytes = state.free_bytes, .architecture = architecture};
    convolve_and_multiply({});
    CHECK_MESSAGE(state.convolutions == 3, "sm_", architecture);
    CHECK(state.allowed_tf32 == 0);
  }
}

TEST_CASE("all memory comes back, also after running out of it") {
  convolve_and_multiply({});  // cuBLAS's workspace stays
  const std::size_t free_bytes = state.free_bytes;
  for (const std::size_t room : {0, 100, 1000, 100'000}) {
    state.free_bytes = room;
    CHECK_FAILS("out of memory", convolve_and_multiply({}));
    CHECK(state.free_bytes == room);
  }
  state.free_bytes = free_bytes;
  convolve_and_multiply({});
  CHECK(state.free_bytes == free_bytes);
}
