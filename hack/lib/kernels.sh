# shellcheck shell=bash
# Fetches QEMU and the two kernels that a virtual machine can boot. Source this file after tools.sh.
#
#   debian    Debian's package, with all its modules
#   dmem      a small build of Debian's source with the dmem controller, which Debian's packages leave off

# Each is a tree of Debian 13's packages, with a kernel in usr/lib/modules. The first also has QEMU, and the second has
# a compiler.
MACHINE_DIR=$CACHE/machine DMEM_KERNEL_DIR=$CACHE/dmem-kernel
DEBIAN_BASE=(base-files bash coreutils dash kmod liblzma5)

kernel_tree() { if [[ $VM_KERNEL == dmem ]]; then echo "$DMEM_KERNEL_DIR"; else echo "$MACHINE_DIR"; fi; }

kernel_version() { basename "$1"/usr/lib/modules/*; } # TREE

in_tree() { # TREE COMMAND...
  # shellcheck disable=SC2016 # the inner shell expands this
  env -i PATH=/usr/bin:/usr/sbin:/bin:/sbin KBUILD_BUILD_USER=polydra unshare --mount \
    sh -c 'cd / && mount --rbind /dev "$0/dev" && mount -t proc proc "$0/proc" && exec chroot "$0" "$@"' "$@"
}

# Debian 13's own kernel is older than the dmem controller, so both kernels come from its backports.
fetch_machine() {
  [[ $(uname -m) == x86_64 ]] || die "a virtual machine needs an amd64 host"
  unpack_debian "$1" trixie --with-dependencies "${DEBIAN_BASE[@]}" linux-image-amd64/trixie-backports busybox-static \
    qemu-system-x86 virtiofsd || die "cannot fetch QEMU and a kernel from Debian; a virtual machine needs a Debian host"
  in_tree "$1" depmod "$(kernel_version "$1")"
}

fetch_dmem_kernel() {
  local source=$1/linux make=(in_tree "$1" make --silent -C /linux "-j$(nproc)") missing
  unpack_debian "$1" trixie --with-dependencies "${DEBIAN_BASE[@]}" linux-source/trixie-backports bc bison diffutils \
    findutils flex gawk gcc grep gzip libc6-dev libelf-dev make perl-base sed || die "cannot fetch the kernel's source from Debian"
  ln -s gawk "$1/usr/bin/awk"
  mkdir "$source"
  tar -xf "$1"/usr/src/linux-source-*.tar.xz -C "$source" --strip-components 1
  rm -r "$1"/usr/src/linux-*
  cp "$REPO/hack/lib/dmem-kernel.config" "$source/wanted.config"
  "${make[@]}" KCONFIG_ALLCONFIG=wanted.config allnoconfig
  # Kconfig drops an option whose dependencies are off, and says nothing.
  ! missing=$(grep ^CONFIG_ "$source/wanted.config" | grep -vxFf "$source/.config") || die "the kernel would lack $missing"
  step "Compiling the kernel: about ten minutes on two cores"
  "${make[@]}" bzImage modules
  "${make[@]}" modules_install
  cp "$source/arch/x86/boot/bzImage" "$1/usr/lib/modules/$(kernel_version "$1")/vmlinuz"
}

fetch_vm() {
  fetch_once "$MACHINE_DIR" fetch_machine "QEMU and Debian's kernel"
  [[ $VM_KERNEL != dmem ]] || fetch_once "$DMEM_KERNEL_DIR" fetch_dmem_kernel "the source of Debian's kernel"
}

# Compiles one C file as a module for the dmem kernel.
build_module() { # SOURCE OUTPUT_DIR
  local build name
  build=$(mktemp -d "$DMEM_KERNEL_DIR/tmp/XXXXXXXX") name=$(basename "$1" .c)
  cp "$1" "$build"
  echo "obj-m := $name.o" >"$build/Kbuild"
  in_tree "$DMEM_KERNEL_DIR" make --silent -C /linux "M=${build#"$DMEM_KERNEL_DIR"}" modules
  cp "$build/$name.ko" "$2"
  rm -r "$build"
}
