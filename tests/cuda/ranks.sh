#!/usr/bin/env bash
# Starts the test program $2 with the launcher $1, on more ranks than the host has GPUs.
set -euo pipefail
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_rmaps_base_oversubscribe=1 # Open MPI 4
export PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe                                          # and 5
SIMULATED_GPUS=2 timeout 120 "$1" -n 3 "$2" --minimal
