# shellcheck shell=bash
# The last release, built from this repository's history for the test of upgrades. Source it after tools.sh.

LAST_RELEASE=8e15920
export POLYDRA_LAST_RELEASE=$CACHE/release-$LAST_RELEASE

# Builds the release's chart, its `polydra` command, and its image, which is named polydra:released.
build_last_release() { # DIR
  local source=$1/source
  git -C "$REPO" cat-file -e "$LAST_RELEASE" || die "needs the commit $LAST_RELEASE; is this a shallow clone?"
  mkdir -p "$source"
  git -C "$REPO" archive "$LAST_RELEASE" | tar -xmC "$source"
  copy_dependencies "$TARGET/debug" "$source/target/debug"
  (cd "$source" && CARGO_TARGET_DIR=$source/target cargo build --locked --workspace --bin=polydra{,-node,-controller,-hook})
  agent_rootfs "$1/rootfs" "$source/target/debug"
  write_archive "$1/polydra.tar" polydra:released "$1/rootfs" "$AGENT_CONFIG"
  cp -rL "$source/chart" "$source/target/debug/polydra" "$1"
  rm -r "$source" "$1/rootfs"
}

fetch_last_release() { fetch_once "$POLYDRA_LAST_RELEASE" build_last_release "the release $LAST_RELEASE"; }
