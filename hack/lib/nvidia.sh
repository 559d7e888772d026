# shellcheck shell=bash
# Fetches NVIDIA's real user-space driver, and real programs that load it, from Debian 13. They go into the cache for
# the tests and the benchmark, and never into Polydra's image. Source this file after tools.sh.

export POLYDRA_NVIDIA_DRIVER=$CACHE/nvidia-driver POLYDRA_LOADERS=$CACHE/loaders

fetch_nvidia_driver() {
  unpack_debian "$1" trixie firmware-nvidia-gsp libcuda1 libcudadebugger1 libegl-nvidia0 libgles-nvidia{1,2} libglx-nvidia0 \
    libnvcuvid1 libnvoptix1 libnvidia-{allocator1,api1,cfg1,egl-gbm1,egl-wayland1,eglcore,encode1,fbc1,glcore,glvkspirv} \
    libnvidia-{gpucomp,ml1,ngx1,nvvm4,opticalflow1,pkcs11-openssl3,ptxjitcompiler1,rtcore} \
    nvidia-{cuda-mps,driver-bin,egl-common,opencl-common,opencl-icd,smi,vdpau-driver,vulkan-common} xserver-xorg-video-nvidia
}

# Fetches what a workload's image would provide: the loaders, their tools, and the libraries that those and the driver
# link.
fetch_loaders() {
  unpack_debian "$1" trixie clinfo mesa-utils-bin musl vulkan-tools ocl-icd-libopencl1 libc6 libdrm2 libegl1 libexpat1 libffi8 \
    libgbm1 libgcc-s1 libglvnd0 libssl3t64 libstdc++6 libvulkan1 libwayland-{client,server}0 libx11-6 libxau6 libxcb1 \
    libxdmcp6 libxext6 libzstd1 zlib1g
}

# On a machine other than amd64 Debian, this unsets the variables, and the tests that need them report that they were
# skipped.
fetch_real_driver() {
  if [[ -f /usr/share/keyrings/debian-archive-keyring.gpg && $(uname -m) == x86_64 ]]; then
    mkdir -p "$CACHE"
    {
      flock 9
      fetch_once "$POLYDRA_NVIDIA_DRIVER" fetch_nvidia_driver "NVIDIA's user-space driver"
      fetch_once "$POLYDRA_LOADERS" fetch_loaders "the Vulkan, EGL and OpenCL loaders"
    } 9>"$CACHE/lock"
  else
    unset POLYDRA_NVIDIA_DRIVER POLYDRA_LOADERS
  fi
}
