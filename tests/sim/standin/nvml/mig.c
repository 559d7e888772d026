/* Questions about MIG. */
#include "nvml.h"

enum { GPU_PROFILE_COUNT = 10, COMPUTE_PROFILE_COUNT = 8 };

int nvmlDeviceGetMigMode(Gpu *gpu, unsigned *current, unsigned *pending) {
    OBEY_FAULTS(gpu);
    Modes modes = read_modes(gpu);
    *current = modes.mig, *pending = modes.pending_mig;
    return has_mig(gpu) ? SUCCESS : NOT_SUPPORTED;
}

typedef struct {
    unsigned id, has_p2p, slices, count, multiprocessors, engines[5];
    unsigned long long memory_mib;
} ProfileInfo;

typedef struct {
    unsigned version, id, has_p2p, slices, count, multiprocessors, engines[5];
    unsigned long long memory_mib;
    char name[96];
} ProfileInfoV;

int nvmlDeviceGetGpuInstanceProfileInfo(Gpu *gpu, unsigned index, ProfileInfo *info) {
    OBEY_FAULTS(gpu);
    Profile it;
    if (!find_profile(gpu, 1, index, &it)) return index < GPU_PROFILE_COUNT ? NOT_SUPPORTED : INVALID_ARGUMENT;
    return *info = (ProfileInfo){it.id, 0, it.compute_slices, it.count, 16 * it.compute_slices, .memory_mib = it.memory_mib}, SUCCESS;
}

/* NVIDIA's header says that this needs MIG mode, but driver 580 answers without it on an H200. It
 * also clears the version word. */
int nvmlDeviceGetGpuInstanceProfileInfoV(Gpu *gpu, unsigned index, ProfileInfoV *info) {
    OBEY_FAULTS(gpu);
    Profile it;
    if (info->version != (sizeof *info | 2 << 24)) return INVALID_ARGUMENT;
    if (!find_profile(gpu, 1, index, &it)) return index < GPU_PROFILE_COUNT ? NOT_SUPPORTED : INVALID_ARGUMENT;
    *info = (ProfileInfoV){0, it.id, 0, it.compute_slices, it.count, 16 * it.compute_slices, .memory_mib = it.memory_mib};
    snprintf(info->name, sizeof info->name, "MIG %s", it.name);
    return SUCCESS;
}

int nvmlDeviceGetGpuInstancePossiblePlacements_v2(Gpu *gpu, unsigned id, Placement *placements, unsigned *count) {
    OBEY_FAULTS(gpu);
    Profile it;
    if (!find_profile(gpu, 0, id, &it)) return has_mig(gpu) ? INVALID_ARGUMENT : NOT_SUPPORTED;
    *count = __builtin_popcount(it.starts);
    for (unsigned start = 0; placements && it.starts >> start; start++)
        if (it.starts >> start & 1) *placements++ = (Placement){start, it.size};
    return SUCCESS;
}

int nvmlDeviceGetGpuInstances(Gpu *gpu, unsigned profile, Handle **handles, unsigned *count) {
    OBEY_FAULTS(gpu);
    Modes modes = read_modes(gpu);
    *count = 0;
    for (Instance *it = modes.instances; it < modes.instances + modes.count; it++)
        if (it->profile == profile) handles[(*count)++] = intern(&(Handle){gpu, it->id, 0}, sizeof(Handle));
    return has_mig(gpu) ? SUCCESS : NOT_SUPPORTED;
}

int nvmlDeviceGetGpuInstanceById(Gpu *gpu, unsigned id, Handle **handle) {
    OBEY_FAULTS(gpu);
    Modes modes = read_modes(gpu);
    if (!find_instance(&modes, id)) return has_mig(gpu) ? NOT_FOUND : NOT_SUPPORTED;
    return *handle = intern(&(Handle){gpu, id, 0}, sizeof(Handle)), SUCCESS;
}

/* Declares `it` and `profile`, for a GPU instance that still exists. */
#define OPEN(handle)                                                \
    OBEY_FAULTS(handle->gpu);                                       \
    Modes modes = read_modes(handle->gpu);                          \
    Instance *it = find_instance(&modes, handle->gpu_instance);     \
    Profile profile;                                                \
    if (!it || !find_profile(handle->gpu, 0, it->profile, &profile)) return INVALID_ARGUMENT

typedef struct {
    Gpu *gpu;
    unsigned id, profile;
    Placement placement;
} InstanceInfo;

int nvmlGpuInstanceGetInfo(Handle *handle, InstanceInfo *info) {
    OPEN(handle);
    return *info = (InstanceInfo){handle->gpu, it->id, it->profile, {it->start, profile.size}}, SUCCESS;
}

typedef struct {
    unsigned id, slices, count, multiprocessors, engines[5];
} ComputeProfileInfo;

int nvmlGpuInstanceGetComputeInstanceProfileInfo(Handle *handle, unsigned index, unsigned engines, ComputeProfileInfo *info) {
    OPEN(handle);
    unsigned slices = compute_slices(index);
    if (engines || index >= COMPUTE_PROFILE_COUNT) return INVALID_ARGUMENT;
    if (!slices || slices > profile.compute_slices) return NOT_SUPPORTED;
    return *info = (ComputeProfileInfo){index, slices, profile.compute_slices / slices, 16 * slices, {0}}, SUCCESS;
}

int nvmlGpuInstanceGetComputeInstanceById(Handle *handle, unsigned id, Handle **found) {
    OPEN(handle);
    if (id >= MAX_INSTANCES || !it->compute[id]) return NOT_FOUND;
    return *found = intern(&(Handle){handle->gpu, it->id, id}, sizeof(Handle)), SUCCESS;
}

int nvmlDeviceGetMaxMigDeviceCount(Gpu *gpu, unsigned *count) {
    OBEY_FAULTS(gpu);
    return *count = has_mig(gpu) && read_modes(gpu).mig ? MAX_INSTANCES : 0, SUCCESS;
}

/* As on real GPUs, the UUID follows from the place, so one that is made again has the same. */
int nvmlDeviceGetMigDeviceHandleByIndex(Gpu *gpu, unsigned index, Gpu **handle) {
    OBEY_FAULTS(gpu);
    Modes modes = read_modes(gpu);
    if (modes.mig && index >= MAX_INSTANCES) return INVALID_ARGUMENT;
    Profile profile;
    for (Instance *it = modes.instances; it < modes.instances + modes.count; it++) {
        for (unsigned id = 0; id < MAX_INSTANCES; id++) {
            if (!it->compute[id] || index-- || !find_profile(gpu, 0, it->profile, &profile)) continue;
            Gpu device;
            char share[16] = "";
            memcpy(&device, gpu, sizeof device);
            device.gpu_instance = it->id, device.compute_instance = id, device.memory_mib = it->memory_mib;
            if (it->compute[id] < profile.compute_slices) snprintf(share, sizeof share, "%uc.", it->compute[id]);
            snprintf(device.name, sizeof device.name, "%.40s MIG %s%s", gpu->name, share, profile.name);
            snprintf(device.uuid, sizeof device.uuid, "MIG-%08x-%04x-5%03x-8f3a-6c0d5b1e2a47", gpu->bus, it->id, id);
            text(gpu, device.name, "mig-name-%u-%u", it->id, id);
            text(gpu, device.uuid, "mig-uuid-%u-%u", it->id, id);
            return *handle = intern(&device, sizeof device), SUCCESS;
        }
    }
    return NOT_FOUND;
}

int nvmlDeviceGetGpuInstanceId(Gpu *device, unsigned *id) {
    OBEY_FAULTS(device);
    return *id = device->gpu_instance, device->gpu_instance == WHOLE_GPU ? INVALID_ARGUMENT : SUCCESS;
}

int nvmlDeviceGetComputeInstanceId(Gpu *device, unsigned *id) {
    OBEY_FAULTS(device);
    return *id = device->compute_instance, device->gpu_instance == WHOLE_GPU ? INVALID_ARGUMENT : SUCCESS;
}
