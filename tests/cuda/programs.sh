#!/usr/bin/env bash
# Runs the programs in the folder $1 on their GPU, real or simulated. Without one, the status is 77.
set -euxo pipefail
bin=$1

if ! said=$("$bin/custom_cuda_op" 2>&1); then
  echo "$said"
  grep -E '^error: CUDA (needs an NVIDIA driver|finds no GPU|has no code)' <<<"$said" && exit 77
  exit 1
fi
grep -E '^loss after 300 steps 0\.00' <<<"$said"
"$bin/cotan_bench" tiny bn_dense cudnn_cache --device cuda --json | grep -c step_us | grep -x 3

# With the GPUs hidden, the GPU is refused and the CPU still works.
export CUDA_VISIBLE_DEVICES='' SIMULATED_GPUS=0
("$bin/cotan_bench" tiny --device cuda 2>&1 || true) | grep '^error: CUDA finds no GPU'
"$bin/cotan_bench" tiny
