/* The calls that change a GPU. Each runs whole, under a lock that all processes share. */
#include "nvml.h"
#include <signal.h>
#include <sys/file.h>
#include <sys/stat.h>

static void die_with(pid_t process) {
    kill(process, SIGKILL);
    raise(SIGKILL);
}

/* Only the process that the file names is ever killed, and only if the call is its own, its child's or its helper's child's. */
Change begin_change(Gpu *gpu) {
    Change change = {.gpu = gpu, .lock = open_file("r", ".polydra-sim/nvml-lock")};
    if (change.lock) flock(fileno(change.lock), LOCK_EX);
    change.modes = read_modes(gpu);
    FILE *file = open_file("r", ".polydra-sim/nvml-kill");
    int process, calls, helper;
    char when[8];
    int is_armed = file && 4 == fscanf(file, "%d %d %7s %d", &process, &calls, when, &helper) && calls > 0;
    if (file) fclose(file);
    if (!is_armed || (process != getpid() && process != getppid() && helper != getppid())) return change;
    if ((file = open_file("w", ".polydra-sim/nvml-kill"))) fprintf(file, "%d %d %s %d\n", process, --calls, when, helper), fclose(file);
    if (!calls && !strcmp(when, "before")) die_with(process);
    change.to_kill = calls ? 0 : process;
    return change;
}

int end_change(Change *change, int code, const char *what, unsigned number) {
    if (!code) code = write_modes(change->gpu, &change->modes);
    FILE *journal = code ? NULL : open_file("a", ".polydra-sim/nvml-journal");
    if (journal) fprintf(journal, "%02x %s %u\n", change->gpu->bus, what, number), fclose(journal);
    if (change->to_kill) die_with(change->to_kill);
    if (change->lock) fclose(change->lock);
    return code;
}

/* The driver has a capability file for each instance, with a minor number that follows from its IDs. */
static void set_capability(const Gpu *gpu, unsigned gpu_instance, int compute_instance, int exists) {
    char dir[PATH_MAX], path[PATH_MAX + 8], compute[16] = "";
    if (compute_instance >= 0) snprintf(compute, sizeof compute, "/ci%d", compute_instance);
    host_path(dir, "proc/driver/nvidia/capabilities/gpu%u/mig/gi%u%s", gpu->minor, gpu_instance, compute);
    snprintf(path, sizeof path, "%s/access", dir);
    if (!exists) {
        unlink(path), rmdir(dir);
        return;
    }
    mkdir(dir, 0755);
    FILE *file = fopen(path, "w");
    if (!file) return;
    fprintf(file, "DeviceFileMinor: %u\nDeviceFileMode: 292\nDeviceFileModify: 1\n", 3 + gpu->minor * 135 + gpu_instance * 9 + 1 + compute_instance);
    fclose(file);
}

/* A mode that cannot take effect stays pending, and only the status says so. Ampere needs a reset. */
int nvmlDeviceSetMigMode(Gpu *gpu, unsigned mode, unsigned *status) {
    OBEY_FAULTS(gpu);
    if (mode > 1 || !has_mig(gpu)) return mode > 1 ? INVALID_ARGUMENT : NOT_SUPPORTED;
    Change change = begin_change(gpu);
    Modes *modes = &change.modes;
    *status = modes->mig == mode ? SUCCESS : gpu->major_capability < 9 ? RESET_REQUIRED : read_load(gpu, WHOLE_GPU).processes ? IN_USE : SUCCESS;
    modes->pending_mig = mode;
    if (!*status) modes->mig = mode;
    return end_change(&change, !mode && modes->count ? IN_USE : SUCCESS, "mig-mode", mode);
}

static int place(Change *change, unsigned id, Placement placement, unsigned *instance) {
    Modes *modes = &change->modes;
    Profile wanted, other;
    if (!modes->mig) return NOT_SUPPORTED;
    if (!find_profile(change->gpu, 0, id, &wanted) || placement.size != wanted.size || placement.start > 7 || !(wanted.starts >> placement.start & 1))
        return INVALID_ARGUMENT;
    unsigned alike = 0, slices = wanted.compute_slices;
    for (Instance *it = modes->instances; it < modes->instances + modes->count; it++) {
        if (!find_profile(change->gpu, 0, it->profile, &other)) abort();
        if (it->start < placement.start + placement.size && placement.start < it->start + other.size) return INSUFFICIENT_RESOURCES;
        alike += other.id == id, slices += other.compute_slices;
    }
    if (alike >= wanted.count || slices > 7) return INSUFFICIENT_RESOURCES;
    /* IDs count the nodes of a binary tree over the eight memory slices. */
    *instance = 8 / wanted.size - 1 + placement.start / wanted.size;
    modes->instances[modes->count++] = (Instance){*instance, id, placement.start, wanted.memory_mib, {0}};
    set_capability(change->gpu, *instance, -1, 1);
    return SUCCESS;
}

int nvmlDeviceCreateGpuInstanceWithPlacement(Gpu *gpu, unsigned profile, const Placement *placement, Handle **handle) {
    OBEY_FAULTS(gpu);
    Change change = begin_change(gpu);
    unsigned id = 0;
    int code = place(&change, profile, *placement, &id);
    if (!code) *handle = intern(&(Handle){gpu, id, 0}, sizeof(Handle));
    return end_change(&change, code, "create-gi", id);
}

static unsigned slices_in_use(const Instance *it) {
    unsigned slices = 0;
    for (int id = 0; id < MAX_INSTANCES; id++) slices += it->compute[id];
    return slices;
}

int nvmlGpuInstanceCreateComputeInstance(Handle *parent, unsigned compute_profile, Handle **handle) {
    OBEY_FAULTS(parent->gpu);
    Change change = begin_change(parent->gpu);
    Instance *it = find_instance(&change.modes, parent->gpu_instance);
    unsigned slices = compute_slices(compute_profile), id = 0;
    Profile profile;
    int code = !it || !slices || !find_profile(parent->gpu, 0, it->profile, &profile) ? INVALID_ARGUMENT
               : slices_in_use(it) + slices > profile.compute_slices                  ? INSUFFICIENT_RESOURCES
                                                                                      : SUCCESS;
    if (!code) {
        while (it->compute[id]) id++;
        it->compute[id] = slices;
        set_capability(parent->gpu, it->id, id, 1);
        *handle = intern(&(Handle){parent->gpu, it->id, id}, sizeof(Handle));
    }
    return end_change(&change, code, "create-ci", parent->gpu_instance);
}

int nvmlComputeInstanceDestroy(Handle *handle) {
    OBEY_FAULTS(handle->gpu);
    Change change = begin_change(handle->gpu);
    Instance *it = find_instance(&change.modes, handle->gpu_instance);
    int code = !it || !it->compute[handle->compute_instance] ? INVALID_ARGUMENT : read_load(handle->gpu, it->id).processes ? IN_USE : SUCCESS;
    if (!code) {
        it->compute[handle->compute_instance] = 0;
        set_capability(handle->gpu, it->id, handle->compute_instance, 0);
    }
    return end_change(&change, code, "destroy-ci", handle->gpu_instance);
}

int nvmlGpuInstanceDestroy(Handle *handle) {
    OBEY_FAULTS(handle->gpu);
    Change change = begin_change(handle->gpu);
    Instance *it = find_instance(&change.modes, handle->gpu_instance);
    int code = !it ? INVALID_ARGUMENT : slices_in_use(it) || read_load(handle->gpu, it->id).processes ? IN_USE : SUCCESS;
    if (!code) {
        char path[PATH_MAX];
        unlink(host_path(path, ".polydra-sim/nvml/%s/load-%u", handle->gpu->dir, it->id));
        set_capability(handle->gpu, it->id, -1, 0);
        *it = change.modes.instances[--change.modes.count];
    }
    return end_change(&change, code, "destroy-gi", handle->gpu_instance);
}

/* For nvidia-smi, which reaches this through an interface that NVML does not publish. */
int simSetTimeSlice(const char *uuid, unsigned length) {
    Gpu *gpu = find_gpu(uuid);
    if (!gpu) return NOT_FOUND;
    OBEY_FAULTS(gpu);
    Change change = begin_change(gpu);
    change.modes.time_slice = length;
    return end_change(&change, length > 3 ? INVALID_ARGUMENT : change.modes.mig ? NOT_SUPPORTED : SUCCESS, "time-slice", length);
}

int nvmlDeviceSetComputeMode(Gpu *gpu, unsigned mode) {
    OBEY_FAULTS(gpu);
    if (mode == 1 || mode > 3) return mode == 1 ? NOT_SUPPORTED : INVALID_ARGUMENT;
    Change change = begin_change(gpu);
    char new[PATH_MAX], path[PATH_MAX];
    FILE *file = fopen(host_path(new, ".polydra-sim/nvml/%s/compute-mode.new", gpu->dir), "w");
    int has_failed = !file || fprintf(file, "%u\n", mode) < 0 || fclose(file) || rename(new, host_path(path, ".polydra-sim/nvml/%s/compute-mode", gpu->dir));
    return end_change(&change, has_failed ? NO_PERMISSION : SUCCESS, "compute-mode", mode);
}

int nvmlDeviceGetComputeMode(Gpu *gpu, unsigned *mode);

/* For the MPS server, which would make a CUDA context. */
int simAdmitsProcess(const char *uuid) {
    Gpu *gpu = find_gpu(uuid);
    if (!gpu) return NOT_FOUND;
    OBEY_FAULTS(gpu);
    unsigned mode;
    return nvmlDeviceGetComputeMode(gpu, &mode) || mode == 2 ? NO_PERMISSION : SUCCESS;
}

/* For nvidia-smi. */
int simSetComputeMode(const char *uuid, unsigned mode) {
    Gpu *gpu = find_gpu(uuid);
    return gpu ? nvmlDeviceSetComputeMode(gpu, mode) : NOT_FOUND;
}

/* Takes from the GPU's readings those that a reset ends. */
static void clear_readings(const Gpu *gpu) {
    char line[256], bus_id[32], name[48], new[PATH_MAX], path[PATH_MAX];
    FILE *old = open_file("r", ".polydra-sim/nvml-readings");
    if (!old) return;
    FILE *kept = fopen(host_path(new, ".polydra-sim/nvml-readings.new"), "w");
    while (fgets(line, sizeof line, old)) {
        int is_ended = sscanf(line, "%31s %47s", bus_id, name) == 2 && strcasestr(gpu->bus_id, bus_id) &&
                       (!strcmp(name, "ecc") || !strcmp(name, "recovery-action") || strstr(name, "-pending"));
        if (!is_ended) fputs(line, kept);
    }
    fclose(old), fclose(kept), rename(new, host_path(path, ".polydra-sim/nvml-readings"));
}

/* For nvidia-smi. It refuses a GPU that has a process, or that an NVML has open. The reading `incurable` keeps the others. */
int simReset(const char *bus_id) {
    Gpu *gpu = gpu_at(bus_id);
    if (!gpu) return NOT_FOUND;
    OBEY_FAULTS(gpu);
    Change change = begin_change(gpu);
    FILE *users = open_file("r", ".polydra-sim/users/%s", bus_id);
    int is_open = read_load(gpu, WHOLE_GPU).processes || (users && flock(fileno(users), LOCK_EX | LOCK_NB));
    if (users) fclose(users);
    if (is_open) return end_change(&change, IN_USE, "reset", 0);
    unsigned long long is_incurable = 0;
    if (!reading(gpu, "incurable", &is_incurable)) clear_readings(gpu);
    Modes *modes = &change.modes;
    for (Instance *it = modes->instances; it < modes->instances + modes->count; it++) {
        for (int id = 0; id < MAX_INSTANCES; id++) set_capability(gpu, it->id, id, 0);
        set_capability(gpu, it->id, -1, 0);
    }
    /* From Hopper on, MIG mode does not outlast a reset. */
    modes->count = 0, modes->mig = modes->pending_mig = modes->pending_mig && gpu->major_capability < 9;
    return end_change(&change, SUCCESS, "reset", 0);
}
