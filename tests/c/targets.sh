#!/usr/bin/env bash
# The sensor example on another target, $1, must print what the programs in the folder $2 do here.
set -euo pipefail

here=$(cd "$(dirname "$0")" && pwd)
example=$here/../../examples/adapt_sensor.c
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

needs() {
  for tool in "$@"; do
    command -v "$tool" >/dev/null || [ -e "$tool" ] || { echo "skipped: there is no $tool" && exit 77; }
  done
}

"$2/export_sensor" sensor.c
"$2/adapt_sensor" >expected
strict=(-std=c99 -O2 -Wall -Wextra -Werror -I.)
case $1 in
  cortex-m4)
    needs arm-none-eabi-gcc qemu-system-arm
    chip=(-mcpu=cortex-m4 -mthumb -mfloat-abi=hard -mfpu=fpv4-sp-d16)
    arm-none-eabi-gcc "${strict[@]}" "${chip[@]}" -c sensor.c
    arm-none-eabi-size sensor.o | awk '{ print } NR == 2 && $2 + $3 > 0 { print "it has mutable globals"; exit 1 }'
    if arm-none-eabi-nm --undefined-only sensor.o | grep -Ev ' (__aeabi_.*|mem(cpy|set)|pow|sqrtf)$'; then exit 1; fi
    arm-none-eabi-gcc "${strict[@]}" "${chip[@]}" --specs=rdimon.specs -Wl,--section-start=.vectors=0 \
      "$here/cortex_m4.s" "$example" sensor.o -lm -o sensor.elf
    qemu-system-arm -machine mps2-an386 -nographic -monitor none -serial none -semihosting -kernel sensor.elf >found 2>&1
    ;;
  wasm)
    needs clang-16 wasm-ld-16 node /usr/lib/wasm32-wasi/libc.a
    clang-16 "${strict[@]}" --target=wasm32-wasi -msimd128 "$example" sensor.c -o sensor.wasm
    node --no-warnings --experimental-wasi-unstable-preview1 -e '
      const wasi = new (require("wasi").WASI)({ version: "preview1", args: ["sensor"], returnOnExit: false });
      WebAssembly.instantiate(require("fs").readFileSync("sensor.wasm"), { wasi_snapshot_preview1: wasi.wasiImport })
        .then(({ instance }) => wasi.start(instance));' >found
    ;;
  fortran)
    needs gfortran
    gcc "${strict[@]}" -c sensor.c
    gfortran -std=f2008 -Wall -Werror "$here/adapt_sensor.f90" sensor.o -o sensor
    ./sensor >found
    sed -i 1d expected
    ;;
esac
diff expected found
cat found
