#!/usr/bin/env bash
# The sensor example on another target, $1, must print what the programs in the folder $2 do here.
# For an emulated target, $3 is the command that compiles and $4 the one that runs the file `run`.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
example=$here/../../examples/adapt_sensor.c
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

"$2/export_sensor" sensor.c
"$2/adapt_sensor" >expected
strict=(-std=c99 -O2 -Wall -Wextra -Werror -I.)
case $1 in
  cortex-m4 | neon | wasm)
    sh -c "$3 ${strict[*]} -c sensor.c"
    sh -c "$3 ${strict[*]} '$example' sensor.o -lm -o run"
    sh -c "$4" >found 2>&1
    ;;& # and on to the next pattern
  cortex-m4)
    arm-none-eabi-size sensor.o | awk '{ print } NR == 2 && $2 + $3 > 0 { print "it has mutable globals"; exit 1 }'
    if arm-none-eabi-nm --undefined-only sensor.o | grep -Ev ' (__aeabi_.*|mem(cpy|set)|pow|sqrtf)$'; then exit 1; fi
    ;;
  fortran)
    command -v gfortran >/dev/null || { echo "skipped: there is no gfortran" && exit 77; }
    gcc "${strict[@]}" -c sensor.c
    gfortran -std=f2008 -Wall -Werror "$here/adapt_sensor.f90" sensor.o -o sensor
    ./sensor >found
    sed -i 1d expected
    ;;
esac
diff expected found
cat found
