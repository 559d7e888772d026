# shellcheck shell=bash
# A node that is a virtual machine, with Debian's kernel and only cgroup v2. QEMU emulates it in software, so it needs
# no KVM. Source this file after node.sh and kernels.sh.
#
# The guest has no system of its own. Its root is this machine's, read-only under an overlay in memory, so it finds the
# same programs at the same paths as the other nodes. It shares $STATE with this machine, and can write only there.

is_vm() { [[ $1 == "${VM_NODE:-}" ]]; }

is_running() { kill -0 "$(cat "$STATE/$1.pid")" 2>/dev/null; } # NODE

has_written_or_stopped() { [[ -s $2 ]] || ! is_running "$1"; } # NODE FILE

# Debian 13's programs need its own glibc.
MACHINE_LOADER=("$MACHINE_DIR/usr/lib64/ld-linux-x86-64.so.2" --library-path "$MACHINE_DIR/usr/lib/x86_64-linux-gnu")

# Writes an initramfs that mounts the guest's root and then runs guest_init.
write_initramfs() { # NODE
  local root=$STATE/$1/initramfs tree version modules=(virtio_pci virtiofs overlay) module
  tree=$(kernel_tree) version=$(kernel_version "$tree")
  mkdir -p "$root"/{dev,host,proc,root,scratch}
  install -D "$MACHINE_DIR/usr/bin/busybox" "$root/bin/busybox"
  for module in "/lib/modules/$version"/modules.{dep,builtin} \
    $(chroot "$tree" modprobe --set-version "$version" --show-depends --all "${modules[@]}" | awk '$1 == "insmod" {print $2}'); do
    install -D "$tree$module" "$root$module"
  done
  install /dev/stdin "$root/init" <<SH
#!/bin/busybox sh
set -e
/bin/busybox mount -t proc proc /proc
/bin/busybox --install -s /bin
modprobe -a ${modules[*]}
mount -t virtiofs -o ro root /host
mount -t tmpfs -o mode=755 tmpfs /scratch
mkdir /scratch/upper /scratch/work
mount -t overlay -o lowerdir=/host,upperdir=/scratch/upper,workdir=/scratch/work overlay /root
mount -t virtiofs state /root$STATE
mount -t devtmpfs devtmpfs /root/dev
mount --move /proc /root/proc
export CLUSTER=$CLUSTER HOME=${HOME@Q} PATH=${PATH@Q}
exec /bin/switch_root /root ${REPO@Q}/hack/cluster _guest $1
SH
  (cd "$root" && find . | bin/busybox cpio -o -H newc >../initramfs.cpio 2>/dev/null)
  rm -r "$root"
}

configure_vm() { # NODE
  write_initramfs "$1"
  mkfs.ext4 -q "$STATE/$1/containerd.disk" 8G >/dev/null
}

share_with_guest() { # SOCKET DIR OPTION...
  rm -f "$1" "$1.pid"
  "${MACHINE_LOADER[@]}" "$MACHINE_DIR/usr/libexec/virtiofsd" --socket-path "$1" --shared-dir "$2" --log-level warn "${@:3}" &
  await "virtiofsd" test -S "$1"
}

# Runs as process 1 of the node's namespaces on this machine. The guest's console is the node's log.
run_vm() { # NODE
  local dir=$STATE/$1 tree
  tree=$(kernel_tree)
  ip -batch - <<IP
link add br0 type bridge
tuntap add tap0 mode tap
addr flush dev eth0
link set eth0 master br0
link set tap0 master br0 up
link set br0 up
IP
  rm -rf "$dir"/calls*
  mkdir "$dir/calls"
  mkfifo "$dir"/calls.{in,out}
  # virtiofsd's sandbox cannot have / as its root, and the guest's overlay cannot cross a mount that is announced.
  share_with_guest "$dir/root.sock" / --readonly --cache always --sandbox none --no-announce-submounts
  share_with_guest "$dir/state.sock" "$STATE" --cache auto
  # With the features for fast strings the guest copies memory with an instruction that QEMU emulates byte by byte.
  local cpu=max,la57=off,erms=off,fsrm=off,fsrs=off,fzrm=off
  # On a busy host the kernel's check of its timer can fail, and it then panics. The mitigations only slow an emulator.
  local options="console=ttyS0 loglevel=5 panic=-1 cgroup_no_v1=all no_timer_check mitigations=off"
  # QEMU does not see virtiofsd fill a page, and would run its translation of the code that the page held before. It
  # drops that translation when the guest zeroes the page.
  options+=" init_on_alloc=1"
  local devices=()
  if [[ -n $VM_IOMMU ]]; then
    # QEMU wants the IOMMU before any other device. VFIO refuses an IOMMU that does not remap interrupts.
    devices=(-device "intel-iommu,intremap=on" -device "bochs-display,addr=10.0,romfile=")
    options+=" intel_iommu=on"
  fi
  exec "${MACHINE_LOADER[@]}" "$MACHINE_DIR/usr/bin/qemu-system-x86_64" -accel tcg -cpu "$cpu" -smp 1 \
    -machine q35,memory-backend=memory -object memory-backend-memfd,id=memory,size=3G,share=on \
    -L "$MACHINE_DIR/usr/share/qemu" -L "$MACHINE_DIR/usr/share/seabios" \
    -nodefaults -no-user-config -no-reboot -display none -serial stdio \
    -kernel "$tree/usr/lib/modules/$(kernel_version "$tree")/vmlinuz" -initrd "$dir/initramfs.cpio" \
    -append "$options" "${devices[@]}" \
    -chardev "socket,id=root,path=$dir/root.sock" -device vhost-user-fs-pci,chardev=root,tag=root \
    -chardev "socket,id=state,path=$dir/state.sock" -device vhost-user-fs-pci,chardev=state,tag=state \
    -drive "if=virtio,format=raw,cache=unsafe,file=$dir/containerd.disk" \
    -netdev tap,id=net,ifname=tap0,script=no,downscript=no -device virtio-net-pci,netdev=net,mac=02:00:00:00:01:00,romfile= \
    -device virtio-serial-pci -chardev "pipe,id=calls,path=$dir/calls" -device virtserialport,chardev=calls
}

# On failure this prints the console, because the logs are removed with the cluster.
await_boot() { # NODE
  await "$1 to boot" has_written_or_stopped "$1" "$STATE/$1/kubelet.log"
  is_running "$1" || die "$1 stopped while it booted:"$'\n'"$(tail -n 60 "$STATE/$1.log")"
}

add_module_tool() { # NAME OPTION...
  local command=("${MACHINE_LOADER[@]}" "$MACHINE_DIR/usr/sbin/$1" "${@:2}")
  rm -f "/sbin/$1"
  printf '#!/bin/sh\nexec %s "$@"\n' "${command[*]@Q}" >"/sbin/$1"
  chmod +x "/sbin/$1"
}

# Runs as process 1 of the guest.
guest_init() { # NODE
  local dir=$STATE/$1 tree
  tree=$(kernel_tree)
  echo "$1" >/proc/sys/kernel/hostname
  mount -t sysfs sysfs /sys
  mount -t cgroup2 -o nsdelegate cgroup2 /sys/fs/cgroup
  # As under systemd, the services together get one cgroup's part of the CPU, and do not starve the pods.
  mkdir /sys/fs/cgroup/system
  echo $$ >/sys/fs/cgroup/system/cgroup.procs
  mount -t tmpfs tmpfs /run
  mkdir /dev/pts /dev/shm
  mount -t devpts devpts /dev/pts
  mount -t tmpfs tmpfs /dev/shm
  ln -s /proc/self/fd /dev/fd
  # The kernel runs modprobe too, whenever it needs a module.
  add_module_tool modprobe -d "$tree"
  add_module_tool rmmod
  /sbin/modprobe --all virtio_blk virtio_console virtio_net ext4 ${VM_IOMMU:+bochs}
  mount --bind "$dir/lib" /var/lib
  mount --bind "$dir/log" /var/log
  # overlayfs cannot keep a container's changes on virtiofs.
  mkdir -p /var/lib/containerd
  mount -t ext4 /dev/vda /var/lib/containerd
  ip -batch - <<<"$(node_addresses "${1#node}")"
  await "the port for commands" compgen -G '/dev/vport*'
  answer_calls "$dir/calls" <"$(compgen -G '/dev/vport*')" &
  run_services "$1"
}

# A command reaches the guest as files in a shared folder. A virtual serial port carries only that folder's name, so
# nothing listens on the network that the pods can reach.
answer_calls() { # DIR
  local call
  while read -r call; do answer_call "$1/$call" & done
}

answer_call() { # DIR
  local command status=0
  mapfile -d '' command <"$1/command"
  "${command[@]}" </dev/null >"$1/stdout" 2>"$1/stderr" || status=$?
  echo "$status" >"$1/status"
}

# The command gets no input, and its output comes when it has ended.
in_vm() { # NODE COMMAND...
  local call status
  is_running "$1" || die "$1 is not running"
  call=$(mktemp -d "$STATE/$1/calls/XXXXXXXX")
  printf '%s\0' "${@:2}" >"$call/command"
  # Opening the pipe for reading too keeps this from blocking if QEMU has gone.
  echo "${call##*/}" 1<>"$STATE/$1/calls.in"
  PATIENCE=900 await "$2 on $1" has_written_or_stopped "$1" "$call/status"
  [[ -s $call/status ]] || die "$1 stopped while it ran $2"
  cat "$call/stdout"
  cat "$call/stderr" >&2
  status=$(<"$call/status")
  rm -r "$call"
  return "$status"
}
