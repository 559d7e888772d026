# shellcheck shell=bash
# Each node gets its own root cgroup, so that it leaves nothing behind among the machine's cgroups.

is_cgroup_v2() { [[ -f /sys/fs/cgroup/cgroup.controllers ]]; }

cgroup_roots() {
  if is_cgroup_v2; then
    echo /sys/fs/cgroup
  else
    awk '$3 ~ /^cgroup2?$/ && $2 ~ /^\/sys\/fs\/cgroup\// {print $2}' /proc/self/mounts
  fi
}

delegate_controllers() { # CGROUP
  local controller
  for controller in cpu cpuset memory pids; do
    echo "+$controller" 2>/dev/null >"$1/cgroup.subtree_control" || echo "cannot delegate $controller in $1" >&2
  done
}

enter_cgroup() { # NAME
  local root file
  ! is_cgroup_v2 || delegate_controllers /sys/fs/cgroup
  for root in $(cgroup_roots); do
    mkdir -p "$root/$1"
    # A new v1 cpuset has no CPUs or memory nodes, and accepts no process until it has some.
    for file in cpuset.cpus cpuset.mems; do
      is_cgroup_v2 || [[ ! -f $root/$file ]] || cat "$root/$file" >"$root/$1/$file"
    done
    echo $$ >"$root/$1/cgroup.procs"
  done
}

remove_cgroups() { # NAME_PATTERN
  local root dir
  for root in $(cgroup_roots); do
    for dir in "$root"/$1; do
      [[ ! -d $dir ]] || find "$dir" -depth -type d -delete || return
    done
  done
}

# Runs as process 1 of a node, in the node's new namespaces.
mount_node_sys() {
  local hierarchies controllers
  if is_cgroup_v2; then
    mount -t sysfs sysfs /sys
    mount -t cgroup2 cgroup2 /sys/fs/cgroup
    # Only a cgroup with no process of its own can delegate controllers, so this process moves to a child cgroup.
    mkdir -p /sys/fs/cgroup/init
    echo $$ >/sys/fs/cgroup/init/cgroup.procs
    delegate_controllers /sys/fs/cgroup
    return
  fi
  hierarchies=$(awk -F: '$2 != "" {print $2}' /proc/self/cgroup)
  mount -t sysfs sysfs /sys
  mount -t tmpfs tmpfs /sys/fs/cgroup
  for controllers in $hierarchies; do
    mkdir "/sys/fs/cgroup/${controllers#name=}"
    mount -t cgroup -o "${controllers/name=/none,name=}" cgroup "/sys/fs/cgroup/${controllers#name=}"
  done
}

# A simulated host that has a directory for cgroups gets the node's real cgroup v2 hierarchy there at each boot. On a
# node with cgroup v1, runc also puts each container in that hierarchy once it is mounted as `unified`.
mount_simulated_cgroups() {
  local simulated=/var/lib/polydra-sim/sys/fs/cgroup source=/sys/fs/cgroup
  [[ -d $simulated ]] || return 0
  if ! is_cgroup_v2; then
    source+=/unified
    mkdir -p "$source"
    mount -t cgroup2 cgroup2 "$source"
  fi
  mount --bind "$source" "$simulated"
}
