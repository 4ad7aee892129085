// The GPU's kernels. Unless it says otherwise, each has the inputs and outputs of its namesake in run/cpu/. They exist
// only if `has_cuda`, and without it nothing refers to them.
#pragma once

#include <cotan/engine/op.hpp>
#include <cotan/ops/math/dtypes.hpp>
#include <cotan/ops/math/indexing.hpp>
#include <cotan/ops/math/loop.hpp>
#include <cotan/ops/math/optimizer.hpp>
#include <cotan/ops/math/random.hpp>
#include <cotan/ops/math/window.hpp>

namespace cotan::cuda {

// loop.cu. The loop has no reduction.
Kernel prepare_loop(const detail_::Loop& loop);

// random.cu
template <class Distribution>
Kernel prepare_draw(const Preparation& node, const Distribution& distribution, detail_::Placement placement);

// guard.cu. It copies input 0, and reports a fault unless all of input 1 is true.
Kernel prepare_guard(Preparation& node, const std::string& reason);
// It copies i64 values, and reports one that is not from 0 to `last`.
Kernel prepare_within(Preparation& node, Index last);

// indexing.cu
Kernel prepare_insert_slices(const Preparation& node, const std::vector<detail_::Region>& regions,
                             std::optional<double> fill, bool add);
Kernel prepare_gather(Preparation& node, const detail_::Lookup& lookup);

// loss.cu
Kernel prepare_one_hot(Preparation& node);
Kernel prepare_softmax_cross_entropy(Preparation& node);

// reduce.cu
Kernel prepare_sum(Preparation& node);
Kernel prepare_max(Preparation& node);
Kernel prepare_moments(Preparation& node);
Kernel prepare_sums(Preparation& node);

// norm.cu
Kernel prepare_affine(Preparation& node);
Kernel prepare_combine(Preparation& node);

// pooling.cu
Kernel prepare_pooling(const Preparation& node, const detail_::Window& window, detail_::Pool pool, bool scatter);

// convolution.cu
Kernel prepare_convolution(Preparation& node, const detail_::ConvolutionSizes& sizes);

// optimizer.cu. No gradient is sparse.
Kernel prepare_require_finite(Preparation& node, const functors::ExplainCheck& explain);
Kernel prepare_update(Preparation& node, const std::vector<functors::UpdateOperands>& operands,
                      const functors::BuiltInRule& rule);

// matmul.cpp
Kernel prepare_matmul(Preparation& node, bool transpose_a, bool transpose_b);

// cudnn_convolution.cpp. It returns no kernel where cuDNN has no deterministic one.
std::optional<Kernel> prepare_cudnn_convolution(Preparation& node, const detail_::ConvolutionSizes& sizes);

// cudnn_batch_norm.cu
Kernel prepare_cudnn_batch_norm(Preparation& node, double epsilon);
Kernel prepare_cudnn_batch_norm_gradient(Preparation& node, double epsilon);

}  // namespace cotan::cuda
