#!/usr/bin/env bash
# Runs the programs in the folder $1 as a user would.
set -euo pipefail

bin=$1
data=$(mktemp -d)
trap 'rm -rf "$data"' EXIT

# Fails unless the command exits non-zero, with nothing on stdout and one line on stderr that contains $1.
refuses() {
  local cause=$1 program=$2
  shift 2
  if "$bin/$program" "$@" >"$data/out" 2>"$data/err" || [ -s "$data/out" ] || [ "$(wc -l <"$data/err")" != 1 ] ||
    ! grep -qF -- "$cause" "$data/err"; then
    echo "$program $* did not fail with '$cause':"
    cat "$data/out" "$data/err"
    exit 1
  fi
}

# Likewise, when standard output is a full disk.
cannot_write() {
  local program=$1
  shift
  [ -c /dev/full ] || return 0
  if "$bin/$program" "$@" >/dev/full 2>"$data/err"; then exit 1; fi
  tail -n 1 "$data/err" | grep -x 'error: cannot write to standard output: No space left on device'
}

# 96 pictures of 8x8 pixels. A picture's class is the row that is white.
pictures() {
  printf '\0\0\10\3\0\0\0\140\0\0\0\10\0\0\0\10'
  for i in {0..95}; do
    for pixel in {0..63}; do
      if ((pixel / 8 == i % 8)); then printf '\377'; else printf '\0'; fi
    done
  done
}
labels() {
  printf '\0\0\10\1\0\0\0\140'
  for _ in {1..12}; do printf '\0\1\2\3\4\5\6\7'; done
}
pictures >"$data/train-images-idx3-ubyte"
labels >"$data/train-labels-idx1-ubyte"
pictures | gzip >"$data/t10k-images-idx3-ubyte.gz"
labels | gzip >"$data/t10k-labels-idx1-ubyte.gz"

set -x
for program in fashion_mnist compare_norms spirals check_custom_op cotan_bench train_csv resnet resnet18 vae gan gru pinn \
  language_model sac large_data export_sensor onnx_to_c amplifier kalman molecules; do
  "$bin/$program" --help | grep -F '[OPTIONS]'
  refuses "--no-such-flag" "$program" --no-such-flag
  cannot_write "$program" --help
done
cannot_write spirals
cannot_write adapt_sensor
refuses "no arguments" adapt_sensor --no-such-flag

"$bin/fashion_mnist" --data "$data" --epochs 30 --seed 3 2>/dev/null >"$data/first"
tail -n 1 "$data/first" | grep -x 'test accuracy 1.0000'
"$bin/fashion_mnist" --data "$data" --epochs 30 --seed 3 2>/dev/null | cmp - "$data/first"
refuses "No such file" fashion_mnist --data "$data/missing"
refuses "at least one epoch" fashion_mnist --data "$data" --epochs 0
refuses "--epochs" fashion_mnist --epochs two
CUDA_VISIBLE_DEVICES='' refuses "CUDA" fashion_mnist --device cuda
refuses "cpu or cuda" fashion_mnist --device tpu

"$bin/compare_norms" --data "$data" --epochs 20 2>/dev/null | grep -E '^ +2 +1\.0000 +[01]\.[0-9]{4} +1\.0000$'
"$bin/spirals" | tail -n 1 | grep -E '^step 500, loss 0\.0[0-4]'
"$bin/check_custom_op" | grep -E 'culprit: check_custom_op.cpp:[0-9]+: MistakenSoftplus'
"$bin/resnet" --data "$data" --epochs 25 --curves "$data/curves.svg" 2>/dev/null | grep -x 'test accuracy 1.0000'
grep -q 'validation accuracy' "$data/curves.svg"
"$bin/vae" --data "$data" --epochs 150 --output "$data/samples.png" 2>/dev/null | grep -E '^test loss [0-9]\.'
head -c 4 "$data/samples.png" | grep -aq PNG
"$bin/gan" --steps 2500 2>/dev/null | grep -E '^radius (1\.[89]|2\.[01])'
"$bin/gru" --steps 300 2>/dev/null | grep -E 'carried over (1|0\.99)'
"$bin/pinn" 2>/dev/null | awk '{ print; error[NR] = $NF } END { exit !(error[1] < 1e-3 && 10 * error[2] < error[1]) }'
"$bin/sac" --seed 1 2>/dev/null | awk '{ print } END { exit !($1 $2 == "meanreturn" && $3 > -250) }'
"$bin/kalman" 2>/dev/null | grep -E '^largest relative error 0\.0[0-2]'
refuses "at least one step" kalman --steps 0
"$bin/molecules" 2>/dev/null | grep -E 'in new molecules 0\.00'
"$bin/amplifier" --output "$data/amplifier.c" 2>/dev/null | awk '{ print; error[NR] = $NF } END { exit !(error[1] < 0.02 && error[2] < 0.3) }'
gcc -std=c99 -I"$data" "$(dirname "$0")/c/play_amplifier.c" "$data/amplifier.c" -lm -o "$data/play" && "$data/play" || exit 1
(ulimit -d 65536 && OMP_NUM_THREADS=2 "$bin/large_data" --file "$data/large" 2>/dev/null) | grep -E '^validation loss 0\.00'
refuses "exists already" large_data --file "$data"

for _ in {1..60}; do echo "the quick brown fox jumps over the lazy dog"; done >"$data/text"
for model in lstm gru transformer; do
  "$bin/language_model" "$data/text" --model "$model" --steps 100 --save "$data/$model" 2>/dev/null >"$data/first"
  grep -q 'fox jumps over the lazy dog' "$data/first"
  tail -n 1 "$data/first" | grep -Ex 'test loss 0\.0[0-9]{3}'
  [ -s "$data/$model" ]
done
printf 'ten bytes.' >"$data/short"
"$bin/language_model" "$data/short" --steps 1 --save "$data/lstm" 2>/dev/null | tail -n 1 | grep -E '^test loss [0-9]'
refuses "at least 10 bytes" language_model /dev/null
refuses "cannot read" language_model "$data"
refuses "not 'rnn'" language_model "$data/text" --model rnn
refuses "that is the text" language_model "$data/text" --save "$data/text"

# Killed at any moment or interrupted, a run goes on to the unbroken one's result.
resumable=("$bin/fashion_mnist" --data "$data" --epochs 300 --checkpoint "$data/run")
"$bin/fashion_mnist" --data "$data" --epochs 300 --checkpoint "$data/unbroken" >/dev/null 2>&1
for signal in KILL KILL KILL INT; do timeout -s "$signal" 0.2 "${resumable[@]}" >/dev/null 2>&1 || true; done
"${resumable[@]}" >/dev/null 2>&1
"${resumable[@]}" 2>&1 | grep 'resuming with 300 of 300 epochs done'
cmp "$data/run" "$data/unbroken"

awk 'BEGIN {
  print "Size;Colour;Kind;Price"
  for (i = 0; i < 200; i++) print i % 50 ",5;" (i % 3 ? "red" : "blue") ";" (i % 50 < 10 ? "=small" : "large") ";" i % 50 * 2
}' >"$data/table.csv"
"$bin/train_csv" "$data/table.csv" --target kind --ignore price --save "$data/model" >"$data/first"
head -n 1 "$data/first" | grep -x 'rows 200, features 2, classes 2'
tail -n 1 "$data/first" | grep -E '^test accuracy (1\.0000|0\.9[57])'
"$bin/train_csv" "$data/table.csv" --target kind --ignore price | cmp - "$data/first"
printf 'colour,size\nred,1.5\nblue,40\n' >"$data/new.csv"
"$bin/train_csv" "$data/new.csv" --predict "$data/model" | cut -d, -f1 | paste -s | grep -xF $'Kind\t"\'=small"\tlarge'
if [ -c /dev/full ]; then
  "$bin/train_csv" "$data/table.csv" --target kind --history /dev/full --save "$data/kept" 2>"$data/err" && exit 1
  grep -F 'No space left' "$data/err" && [ -s "$data/kept" ] || exit 1
fi
cannot_write train_csv "$data/new.csv" --predict "$data/model"
printf 'colour,size\nred,"1\n2"\n' >"$data/two_lines.csv"
refuses "'1 2' is not a finite number" train_csv "$data/two_lines.csv" --predict "$data/model"
"$bin/train_csv" "$data/table.csv" --target price | grep -E '^test rmse 0\.'
"$bin/train_csv" "$data/new.csv" --predict "$(dirname "$0")/data/table_model_v1.safetensors" | paste -s |
  grep -xF $'Kind,probability\t"\'=small",1.0000\tlarge,0.9933'
printf 'gene,mass\nAa,3 kg\naa,-1\n' >"$data/genes.csv"
"$bin/train_csv" "$data/genes.csv" --predict "$(dirname "$0")/data/table_model_v3.safetensors" | paste -s |
  grep -xF $'kind,probability\tcarrier,0.9898\tplain,0.9880'
echo green,3 >>"$data/new.csv"
"$bin/train_csv" "$data/new.csv" --predict "$data/model" 2>&1 >/dev/null | grep -F "warning: $data/new.csv: line 4, column 1 (colour)"
refuses "There are: Size, Colour" train_csv "$data/table.csv" --target cost
refuses "the table itself" train_csv "$data/table.csv" --target kind --history "$data/table.csv"

# As published: no header, runs of spaces, a name, a date, and gaps. The model of version 2 was saved from this table.
awk 'BEGIN {
  for (i = 0; i < 200; i++) printf "%5s  %-6s \"item %d\"  2024-03-%02d  %s\n", i % 9 ? i % 50 : "?", i % 40 == 7 ? "NA" : i % 50 < 10 ? "small" : "large", i, 1 + i % 28, i % 3 ? "red" : "NA"
}' >"$data/published"
"$bin/train_csv" "$data/published" --target 2 --save "$data/published.model" 2>"$data/said" | grep -x 'rows 195, features 3, classes 2'
for said in "no header" "left out 5 rows" "'1': 23 cells are missing" "'3': left out" "'4': dates"; do grep -F "$said" "$data/said"; done
printf '2 "a" 2024-04-01 red\n45 "b" 2024-03-09 ?\n' >"$data/new"
"$bin/train_csv" "$data/new" --predict "$(dirname "$0")/data/table_model_v2.safetensors" | paste -s | grep -xF $'2,probability\tsmall,1.0000\tlarge,0.9901'
(echo 2019,2020 && seq 20 | sed 's/$/,0.5/') >"$data/years.csv"
refuses "(--no-header, or --header LINE)" train_csv "$data/years.csv" --target 2020
(echo a,y && seq 40 | sed 's/$/,0.5/; 3s/.*/3/; 9s/^/x/') >"$data/broken.csv"
refuses "has 2 columns; $data/broken.csv: line 10, column 1 (a): 'x9'" train_csv "$data/broken.csv" --target y
(echo mileage,y && seq 40 | sed 's/$/ kmpl,0.5/; 7,8s/kmpl/km\/kg/') >"$data/units.csv"
refuses "in kmpl, as the others are. Correct such cells, name them as missing (--missing [COLUMN=]VALUE), or ignore the column (--ignore" train_csv "$data/units.csv" --target y
awk 'BEGIN { print "x,y"; for (i = 0; i < 120; i++) print i % 30 "," (i % 6 ? i % 30 / 10 : -200) }' >"$data/marks.csv"
"$bin/train_csv" "$data/marks.csv" --target y --epochs 1 2>&1 >/dev/null | grep -E '20 cells are exactly -200.*--missing'
"$bin/train_csv" "$data/marks.csv" --target y --missing -200 | paste -s | grep -E '^rows 100,.*test rmse 0\.0'
# One-hot inputs for all rows at once would take 1 GB.
awk 'BEGIN {
  print "a,b,c,d,e,y"
  for (i = 0; i < 60000; i++) { for (k = 7; k < 27; k += 4) printf "v%d,", int(i * k / 5) % 900; print i % 2 }
}' >"$data/wide.csv"
(
  ulimit -d 200000 && export OMP_NUM_THREADS=2
  "$bin/train_csv" "$data/wide.csv" --target y --epochs 1 --save "$data/wide.model" | grep -x 'rows 60000, features 5, classes 2'
  "$bin/train_csv" "$data/wide.csv" --predict "$data/wide.model" | wc -l | grep -x 60001
)
if [ -n "${COTAN_SAMPLES:-}" ]; then
  while read -r name target rows; do
    "$bin/train_csv" "$COTAN_SAMPLES/$name.csv" --target "$target" --epochs 2 | grep "^rows $rows,"
  done <<<$'abalone 9 4177\nmpg mpg 398\npenguins sex 333\ntelco Churn 7043'
fi

refuses "No such file" onnx_to_c "$data/missing.onnx" "$data/model.c"
if [ -n "${COTAN_SAMPLES:-}" ]; then
  "$bin/onnx_to_c" "$COTAN_SAMPLES/dtln_stage_1.onnx" "$data/denoise.c" --name denoise
  grep -F 'int denoise_run(denoise_memory* memory, const float* input0, const float* input1, float* output0, float* output1);' "$data/denoise.h"
  gcc -std=c99 -Wall -Wextra -Werror -c "$data/denoise.c" -o "$data/denoise.o"
  refuses "an input's name" onnx_to_c "$COTAN_SAMPLES/ball_chase.onnx" "$data/model.c" --shape nothing=1
  refuses "and cannot be" onnx_to_c "$COTAN_SAMPLES/ball_chase.onnx" "$data/model.c" --shape obs=1,2,3
  refuses "and a number" onnx_to_c "$COTAN_SAMPLES/ball_chase.onnx" "$data/model.c" --value obs=many
  refuses "no input 'nothing'" onnx_to_c "$COTAN_SAMPLES/ball_chase.onnx" "$data/model.c" --value nothing=1
  refuses "number of an axis" onnx_to_c "$COTAN_SAMPLES/ball_chase.onnx" "$data/model.c" --stream steps
  refuses "no input has the axis 9" onnx_to_c "$COTAN_SAMPLES/ball_chase.onnx" "$data/model.c" --stream 9
  refuses "must end in .c" onnx_to_c "$COTAN_SAMPLES/ball_chase.onnx" "$COTAN_SAMPLES/ball_chase.onnx"
fi

"$bin/cotan_bench" tiny --threads 1 --json | grep -E '^\{"workload": "tiny", "step_us": [0-9.]+, .*\}$'
refuses "no workload 'huge'" cotan_bench huge
refuses "thread count" cotan_bench tiny --threads 0
