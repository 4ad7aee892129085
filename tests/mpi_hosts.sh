#!/usr/bin/env bash
# The test program $2 on two hosts, under Open MPI's launcher $1. Each host is a network namespace with a name of its own.
# One virtual cable joins them, and neither can reach anything else.
set -euo pipefail

if [ $$ != 1 ]; then # become the first host, and the first process of a namespace whose end takes all others along
  first=(unshare --map-root-user --net --uts --pid --mount-proc --fork --kill-child)
  if ! "$1" --version | grep -q 'Open MPI\|OpenRTE' || ! "${first[@]}" ip link add type veth; then
    echo "skipped: it needs Open MPI, iproute2 and the right to make namespaces"
    exit 77
  fi
  exec "${first[@]}" "$0" "$@"
fi
# shellcheck source=tests/mpi_jobs.sh
source "$(dirname "$0")/mpi_jobs.sh"

mkfifo "$folder/ready"
unshare --net --uts sh -c "hostname second; echo >'$folder/ready'; exec sleep infinity" &
second=$!
read -r <"$folder/ready"
hostname first
ip link add cable type veth peer name cable netns "$second"
plug_in() { echo "link set lo up"$'\n'"address add $1/24 dev cable"$'\n'"link set cable up"; }
plug_in 192.0.2.1 | ip -batch -
plug_in 192.0.2.2 | nsenter --target "$second" --net ip -batch -

# In place of ssh: it drops the host's name, and runs the rest there.
printf '#!/bin/sh\nshift\nexec nsenter --target %s --net --uts sh -c "$*"\n' "$second" >"$folder/enter"
chmod +x "$folder/enter"
export OMPI_MCA_plm_rsh_agent=$folder/enter PRTE_MCA_plm_ssh_agent=$folder/enter TMPDIR=$folder
launcher+=(--host "192.0.2.1:2,192.0.2.2:2" --map-by node --bind-to none --mca pml ob1 --mca btl "tcp,self"
  --mca mpi_yield_when_idle 1 -x CHECKPOINT)

for ranks in 2 3; do job "$ranks" --no-skip --test-case="job: two hosts train as one process does"; done
for host in first second; do
  ends_badly 2 "the $host host's rank is killed" "signal 9"
  job 2 --no-skip --test-case="job: two hosts restart"
  rm "$CHECKPOINT"
done
awk '$1 == "cable:" { print $2 " bytes came over the cable"; exit $2 < 1e6 }' /proc/net/dev
