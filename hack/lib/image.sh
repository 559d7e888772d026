# shellcheck shell=bash
# Builds container images from this machine's own files, with no engine and no registry.

# shellcheck disable=SC2034,SC2089 # JSON, for the scripts that source this
AGENT_CONFIG='{"Entrypoint":["/usr/bin/polydra-node"],"Env":["PATH=/usr/bin"]}'

REPRODUCIBLE_TAR=(--sort=name --mtime=@0 --owner=0 --group=0 --numeric-owner)

app_version() { sed -n 's/^appVersion: *//p' "$REPO/chart/Chart.yaml"; }

add_libraries_of() { # ROOTFS PROGRAM...
  local program library
  for program in "${@:2}"; do
    # ldd fails on a static program, which needs no libraries.
    for library in $(ldd "$program" 2>/dev/null | grep -oE '(^|[[:space:]])/[^ ]+' || true); do
      [[ -e $1$library ]] || install -D "$library" "$1$library"
    done
  done
}

add_programs() { # ROOTFS PROGRAM...
  install -D -t "$1/usr/bin" "${@:2}"
  add_libraries_of "$@"
}

# The image has glibc so that the agent can load the host's NVML. NVML also needs parts of glibc that Polydra's programs
# do not link.
agent_rootfs() { # ROOTFS BINARY_DIR
  add_programs "$1" "$2"/{polydra-node,polydra-controller,polydra-hook,polydra}
  local libc name
  libc=$(cd "$1" && find . -name libc.so.6)
  libc=$(dirname "${libc#.}")
  for name in libdl.so.2 libm.so.6 libpthread.so.0 librt.so.1; do install -D "$libc/$name" "$1$libc/$name"; done
  install -D -m 644 "$REPO/LICENSE" "$1/usr/share/doc/polydra/LICENSE"
  # On Debian and Ubuntu, name the packages that the libraries come from, where image scanners look.
  for name in libc6 libgcc-s1; do
    [[ -f /usr/share/doc/$name/copyright ]] || continue
    install -D -m 644 "/usr/share/doc/$name/copyright" "$1/usr/share/doc/$name/copyright"
    mkdir -p "$1/var/lib/dpkg/status.d"
    dpkg-query --status "$name:$(architecture)" >"$1/var/lib/dpkg/status.d/$name"
  done
}

# A small glibc system with a shell.
shell_rootfs() { # ROOTFS
  local name programs=()
  for name in bash cat env grep ls mknod sleep sort; do programs+=("$(type -P "$name")"); done
  mkdir -p "$1"/{etc,tmp,usr/bin,usr/lib}
  chmod 1777 "$1/tmp"
  ln -s usr/bin "$1/bin"
  ln -s usr/lib "$1/lib"
  ln -s bash "$1/usr/bin/sh"
  add_programs "$1" "${programs[@]}"
  # Ubuntu's ldconfig is a script around the real one.
  install "$(type -P ldconfig.real || type -P ldconfig)" "$1/usr/bin/ldconfig"
  echo 'include /etc/ld.so.conf.d/*.conf' >"$1/etc/ld.so.conf"
  chroot "$1" /usr/bin/ldconfig
}

# Writes an image in the format of `docker save`, which docker, podman, ctr, skopeo and crane all read.
write_archive() { # ARCHIVE REFERENCE ROOTFS CONFIG_JSON
  local dir layer config
  dir=$(mktemp -d)
  tar "${REPRODUCIBLE_TAR[@]}" --mode=go+rX -C "$3" -cf "$dir/layer.tar" .
  layer=$(sha256sum "$dir/layer.tar" | cut -d' ' -f1)
  printf '{"architecture":"%s","os":"linux","config":%s,"rootfs":{"type":"layers","diff_ids":["sha256:%s"]}}' \
    "$(architecture)" "$4" "$layer" >"$dir/config"
  config=$(sha256sum "$dir/config" | cut -d' ' -f1).json
  mv "$dir/config" "$dir/$config"
  printf '[{"Config":"%s","RepoTags":["%s"],"Layers":["layer.tar"]}]' "$config" "$2" >"$dir/manifest.json"
  mkdir -p "$(dirname "$1")"
  tar "${REPRODUCIBLE_TAR[@]}" -C "$dir" -cf "$1.$$" manifest.json "$config" layer.tar
  # Replace the archive atomically, because another cluster may be loading it.
  mv "$1.$$" "$1"
  rm -r "$dir"
}
