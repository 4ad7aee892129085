#!/usr/bin/env bash
# The plug-in $1 exports its entry point and nothing of cotan's, and works in the program $2.
set -euo pipefail

exported=$(nm --dynamic --defined-only "$1")
grep -q ' use_cotan$' <<<"$exported"
if grep 5cotan <<<"$exported" | c++filt | grep .; then
  echo "the plug-in exports these symbols of cotan's"
  exit 1
fi
"$2"
