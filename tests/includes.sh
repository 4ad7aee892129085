#!/usr/bin/env bash
# Each folder includes only those before it, and public headers include nothing private or heavy.
set -euo pipefail

status=0
refuse() {
  local reason=$1 pattern=$2
  shift 2
  if grep -rnE "^#include <($pattern)" "$@"; then
    echo "^ $reason"
    status=1
  fi
}

later="ops|layers|io|train"
for folder in engine ops layers io; do
  refuse "$folder includes a later folder" "cotan/(($later)/|cotan\.hpp)" "$folder"
  later=${later#*|}
done

# Each of the named parts of the folder $1 includes only those before it. The folder's own headers are open to all.
in_order() {
  local folder=$1 part
  shift
  while [ $# -gt 1 ]; do
    part=$1
    shift
    refuse "$folder/$part includes a later part" "cotan/$folder/($(IFS='|' && echo "$*"))/" "$folder/$part"
  done
}
in_order engine cuda detail compile run check
refuse "the engine's base includes one of its later parts" "cotan/engine/(compile|run|check)/" engine/*.cpp
in_order ops math cpu cuda nodes norm scan rewrites fusion
refuse "the GPU's kernels include the CPU's" "cotan/run/cpu/" ops/cuda
refuse "a family includes a rule" "cotan/ops/(rewrites|fusion)/" ops/*.cpp

refuse "a public header includes something private or heavy" "xtensor|xsimd|dnnl|omp|zlib|cotan/xtensor|cotan/[a-z]+/[a-z]+/" \
  cotan.hpp {engine,ops,layers,io,train}/*.hpp
exit "$status"
