# shellcheck shell=bash
# What scripts/demo and scripts/test share. It is sourced, not run.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)

# Installs those of the named Debian packages that are missing. Other systems use the active conda environment.
install_missing() {
  if ! command -v apt-get >/dev/null; then
    [ -n "${CONDA_PREFIX:-}" ] && return
    echo "This is neither Debian nor Ubuntu. Run: conda env create -f environment.yml && conda activate cotan" >&2
    exit 1
  fi
  local missing=() as_root=() package
  for package in "$@"; do
    [ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  [ "$(id -u)" = 0 ] || as_root=(sudo)
  echo "Installing ${missing[*]}" >&2
  "${as_root[@]}" apt-get update -qq >&2
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >&2
}

# What the library and the example programs need, and then the named packages.
install_for_programs() {
  install_missing g++ cmake ninja-build libxsimd-dev zlib1g-dev nlohmann-json3-dev libcli11-dev "$@"
}

# Builds the target $1 in build/, configured with the remaining arguments.
build() {
  (cd "$root" && cmake --preset release --log-level=WARNING "${@:2}" && cmake --build build --target "$1") >&2
}

conda_tool() {
  command -v micromamba || command -v mamba || command -v conda || {
    echo "This needs packages from conda-forge: install micromamba, mamba or conda first." >&2
    return 1
  }
}

# PyTorch, JAX and ONNX Runtime, in build/peers.
install_peers() {
  [ -x "$root/build/peers/bin/python" ] && return
  local tool
  tool=$(conda_tool)
  echo "Installing the peers in build/peers" >&2
  "$tool" env create --yes --quiet --prefix "$root/build/peers" --file "$root/bench/peers/environment.yml" >&2
}
