# shellcheck shell=bash
# Starts real jobs of the test program $2 with the launcher $1, each with a time limit. It is sourced, not run.

launcher=("$1") program=$2
folder=$(mktemp -d)
trap 'rm -rf "$folder"' EXIT
export CHECKPOINT=$folder/checkpoint
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1 # Open MPI 4
export PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe                                          # and 5

job() {
  timeout 120 "${launcher[@]}" -n "$1" "$program" --minimal "${@:2}"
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
