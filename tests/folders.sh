#!/usr/bin/env bash
# Each folder uses only those before it, in its includes and at link time. Public headers include nothing private or heavy.
# Usage, from the root: folders.sh "PUBLIC HEADERS" FOLDER=OBJECTS..., with the folders in order and commas between objects.
set -euo pipefail
export LC_ALL=C

read -ra public <<<"$1"
shift
status=0

refuse() {
  local reason=$1 pattern=$2
  shift 2
  if grep -rnE "^#include <($pattern)" "$@"; then
    echo "^ $reason"
    status=1
  fi
}

# Each of the named folders in $1 includes only those before it.
in_order() {
  local within=$1 folder
  shift
  while [ $# -gt 1 ]; do
    folder=$1
    shift
    refuse "$within$folder includes a later folder" "cotan/($within($(IFS='|' && echo "$*"))/|cotan\.hpp)" "$within$folder"
  done
}

in_order "" "${@%%=*}"
in_order ops/ math nodes norm scan
in_order compiler/ rules fusion tiling passes
refuse "a GPU's kernel includes the CPU's" "cotan/run/cpu/" --exclude=target.cpp run/cuda
refuse "an op includes a back end" "cotan/engine/(cuda/|launch)|cuda|xsimd" ops compiler

allowed=$(IFS='|' && echo "${public[*]}")
if grep -nE '^#include <(cotan/|Eigen|xtensor|xsimd|zlib|nlohmann)' cotan.hpp "${public[@]}" | grep -vE "<cotan/(config.hpp|$allowed)>"; then
  echo "^ a public header includes something private or heavy"
  status=1
fi

# The symbols of these kinds in a list of objects. U is needed, and T, D, B and R are defined there alone.
symbols() {
  local objects
  IFS=, read -ra objects <<<"$2"
  nm --extern-only --format=posix "${objects[@]}" | awk -v kinds="^[$1]$" '$2 ~ kinds { print $1 }' | sort -u
}

needed=
for folder in "$@"; do
  defined=$(symbols TDBR "${folder#*=}")
  [ -n "$defined" ]
  if comm -12 <(sort -u <<<"$needed") - <<<"$defined" | c++filt | grep .; then
    echo "^ ${folder%%=*} defines what an earlier folder needs"
    status=1
  fi
  needed+=$'\n'$(symbols U "${folder#*=}")
done
exit "$status"
