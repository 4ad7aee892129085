#!/usr/bin/env bash
# Builds the examples of the released commit $1, unchanged, against the library in the build folder $2, and runs the
# quick ones. The remaining arguments go to CMake.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
if ! git -C "$here" cat-file -e "$1^{commit}" 2>/dev/null; then
  echo "skipped: this copy of the sources lacks the commit $1"
  exit 77
fi
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

git -C "$here/../.." archive "$1" examples | tar -x
cmake --install "$2" --prefix installed >/dev/null
cmake -S "$here" -B . --log-level=WARNING -DEXAMPLES="$work/examples" -DCMAKE_PREFIX_PATH="$work/installed" "${@:3}"
cmake --build . --parallel "$(nproc)"

set -x
bin/spirals | tail -n 1 | grep -E '^step 500, loss 0\.0[0-4]'
bin/gru --steps 300 2>/dev/null | grep -E 'carried over (1|0\.99)'
bin/pinn --steps 1000 2>/dev/null | grep -E 'solution 0\.00'
bin/gan --steps 2500 2>/dev/null | grep -E '^radius (1\.[89]|2\.[01])'
[ ! -e bin/check_custom_op ] || bin/check_custom_op | grep -E 'culprit: check_custom_op.cpp:[0-9]+: MistakenSoftplus'
printf 'colour,size\nred,1.5\nblue,40\n' >new.csv
bin/train_csv new.csv --predict "$here/../data/table_model_v1.safetensors" | grep -x 'large,0.9933'
