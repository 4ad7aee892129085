#!/usr/bin/env bash
# Starts real jobs of the test program $2 with the launcher $1, each with a time limit.
set -euo pipefail
launcher=$1 program=$2
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
export CHECKPOINT=$folder/checkpoint
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1 # Open MPI 4
export PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe                                          # and 5

job() {
  timeout 120 "$launcher" -n "$1" "$program" --minimal "${@:2}"
}

# Fails unless the job of the test case $2 ends by itself with an error, having printed $3.
ends_badly() {
  local status=0
  job "$1" --no-skip --test-case="job: $2" >"$folder/log" 2>&1 || status=$?
  if [ "$status" = 0 ] || [ "$status" = 124 ] || ! grep -qiF "$3" "$folder/log"; then
    cat "$folder/log"
    echo "'$2' ended with the status $status"
    exit 1
  fi
}

for ranks in 2 3 4; do job "$ranks"; done
PLAIN_MPI_INIT=1 job 2 --no-skip --test-case="job: MPI is for one thread"
ends_badly 3 "a rank is killed" "signal 9"
job 2 --no-skip --test-case="job: a restart"
ends_badly 3 "one rank meets a bad label" "label 77"
ends_badly 2 "one rank just leaves" "another rank has left"
