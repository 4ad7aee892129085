#!/usr/bin/env bash
# The test program $2 on one host, under the launcher $1.
set -euo pipefail
# shellcheck source=tests/mpi_jobs.sh
source "$(dirname "$0")/mpi_jobs.sh"

for ranks in 2 3 4; do job "$ranks"; done
PLAIN_MPI_INIT=1 job 2 --no-skip --test-case="job: MPI is for one thread"
PLAIN_MPI_INIT=1 ends_badly 2 "a sum fails" "" # the launcher can lose the message
ends_badly 3 "a rank is killed" "signal 9"
job 2 --no-skip --test-case="job: a restart"
ends_badly 3 "one rank meets a bad label" "label 77"
ends_badly 2 "one rank just leaves" "another rank has left"
