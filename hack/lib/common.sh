# shellcheck shell=bash
# The settings and helpers that every script in hack/ loads first.
set -euo pipefail

REPO=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
PATH=$PATH:/usr/sbin:/sbin

# sudo drops the user's toolchain from PATH, and a build would leave root-owned files in the user's checkout.
if [[ $EUID == 0 && ${SUDO_USER:-root} != root ]]; then
  export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-~root/.cache/polydra/target}
  user_home=$(getent passwd "$SUDO_USER" | cut -d: -f6)
  if [[ -x $user_home/.cargo/bin/cargo ]]; then
    export PATH=$user_home/.cargo/bin:$PATH RUSTUP_HOME=${RUSTUP_HOME:-$user_home/.rustup}
  fi
fi
TARGET=${CARGO_TARGET_DIR:-$REPO/target}

# A script and the scripts that it calls count elapsed time from the same start.
export STEPS_STARTED=${STEPS_STARTED:-$(date +%s)}
step() { printf '==> [%3ds] %s\n' $(($(date +%s) - STEPS_STARTED)) "$*" >&2; }

die() {
  echo "${0##*/}: $*" >&2
  exit 1
}

need_linux_root() {
  [[ $(uname -s) == Linux ]] || die "needs Linux"
  [[ $EUID == 0 ]] || die "needs root, to create namespaces and run kubelets; try: sudo $0"
}

need_commands() {
  local name missing=()
  for name; do command -v "$name" >/dev/null || missing+=("$name"); done
  [[ ${#missing[@]} == 0 ]] || die "needs these on PATH: ${missing[*]}"
}

need_toolchain() {
  need_commands cargo cc
  [[ -f $(cc -print-file-name=libc.a) ]] || die "needs a static glibc to link the hook; on Fedora and RHEL install glibc-static"
}

# Copies compiled dependencies to the target directory of another source tree, so that its build can skip them. The two
# cannot share a directory, because that build would replace this checkout's programs.
copy_dependencies() { # FROM_PROFILE_DIR TO_PROFILE_DIR
  mkdir -p "$2/deps"
  cp -a "$1"/{.fingerprint,build} "$2"
  cp -a "$1"/deps/*.{d,rlib,rmeta,so} "$2/deps"
}

architecture() {
  case $(uname -m) in
    x86_64) echo amd64 ;;
    aarch64) echo arm64 ;;
    *) die "$(uname -m) is not supported; amd64 and arm64 are" ;;
  esac
}

await() { # WHAT COMMAND...
  local deadline=$((SECONDS + ${PATIENCE:-120}))
  until "${@:2}" >/dev/null 2>&1; do
    ((SECONDS < deadline)) || die "timed out waiting for $1${STATE:+; logs are in $STATE}"
    sleep 0.2
  done
}

export REPO TARGET
