# shellcheck shell=bash
# Compiles Polydra's programs, and says how long that will still take.

export PROFILE=${PROFILE:-dev}
[[ $PROFILE == dev || $PROFILE == release ]] || die "PROFILE=$PROFILE: expected dev or release"
# shellcheck disable=SC2034 # for the scripts that source this
BINARIES=$TARGET/${PROFILE/#dev/debug}

# Cargo compiles a dependency again for each new set of features, so every build of one profile
# selects the same packages.
if [[ $PROFILE == dev ]]; then
  # These are the features that `cargo test` adds, so the tests use the same compiled dependencies.
  CARGO_SELECTION=(--workspace --features "tokio/rt-multi-thread,tokio/test-util")
else
  # The command is built apart from these; see build_programs.
  CARGO_SELECTION=(--package=polydra-{controller,e2e,hook,node,sim})
fi

# The time that a crate takes to compile, where a typical dependency takes 1.
weight_of() { # CRATE
  case $PROFILE/$1 in
    release/polydra | release/polydra-controller | release/polydra-node) echo 150 ;;
    */k8s-openapi | */polydra | */polydra-node) echo 40 ;;
    */polydra-*) echo 10 ;;
    *) echo 1 ;;
  esac
}

# Reads cargo's JSON messages, and estimates the time left from the pace so far.
report_progress() { # WHAT CARGO_ARGUMENT...
  local -A pending
  local crate line status left=0 compiled=0 started=$SECONDS reported=$SECONDS
  local finished='"reason":"compiler-artifact"'
  local package='"package_id":"[^"]*[/#]([a-zA-Z0-9_-]+)[#@][0-9][^"#]*"'
  while read -r crate; do
    pending[$crate]=$(weight_of "$crate")
    ((left += pending[$crate]))
  done < <(cargo tree --locked --quiet "${@:2}" --edges normal,build --prefix none | cut -d' ' -f1 | grep . | sort -u)
  while true; do
    status=0
    # The timeout is on the first byte only, so that it never cuts a message in two.
    read -r -t 5 -n 1 line || status=$?
    ((status == 0 || status > 128)) || return 0
    if ((status == 0)) && read -r line && [[ $line =~ $finished && $line != *'"custom-build"'* && $line =~ $package ]]; then
      crate=${BASH_REMATCH[1]}
      left=$((left - ${pending[$crate]:-0}))
      [[ $line == *'"fresh":true'* ]] || compiled=$((compiled + ${pending[$crate]:-0}))
      unset "pending[$crate]"
    fi
    if ((compiled > 0 && SECONDS - reported >= 20)); then
      reported=$SECONDS
      step "Compiling $1: about $((left * (SECONDS - started) / compiled / 60 + 1)) min left"
    fi
  done
}

compile() ( # WHAT CARGO_ARGUMENT...
  cd "$REPO" &&
    cargo build --locked --quiet "${@:2}" --bins --profile "$PROFILE" --message-format json-render-diagnostics |
    report_progress "$@"
)

build_programs() {
  need_toolchain
  if [[ $PROFILE == dev ]]; then
    compile Polydra "${CARGO_SELECTION[@]}"
    return
  fi
  # The command needs proxies, and the agent needs HTTP/2. In one build each would get both, and kube
  # would compile its whole client, HTTP/2 included, once for each kind of proxy. Both programs
  # are smaller when they are built apart.
  compile "the agent and the controller, before the command" "${CARGO_SELECTION[@]}"
  compile "the command" --package=polydra
}
