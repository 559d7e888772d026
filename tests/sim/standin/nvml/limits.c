/* Limits on a cgroup's memory, which came with driver 615. The reading `cgroup-memory`
 * stands for what every cgroup with a limit uses. */
#include "nvml.h"
#include "../cgroup_memory.h"

enum { FUNCTION_NOT_FOUND = 13, OPERATING_SYSTEM = 17 };

typedef struct {
    const char *cgroup;
    unsigned long long soft, hard;
} NewLimits;

typedef struct {
    const char *cgroup;
    unsigned long long soft, hard, used;
} Limits;

static int refusal(const Gpu *gpu, const char *cgroup) {
    /* One build stands for every version, so an older driver cannot lack the symbol. */
    if (atoi(own_version()) < 615) return FUNCTION_NOT_FOUND;
    if (!cgroup || !*cgroup) return INVALID_ARGUMENT;
    if (read_modes(gpu).mig) return NOT_SUPPORTED;
    return access(cgroup, F_OK) ? OPERATING_SYSTEM : SUCCESS;
}

static unsigned long long used_by(const Gpu *gpu, const char *cgroup) {
    unsigned long long used = read_use(cgroup, gpu->minor, &(off_t){0});
    if (read_limit(cgroup, gpu->minor) != NO_LIMIT) reading(gpu, "cgroup-memory", &used);
    return used;
}

int nvmlDeviceSetMemoryLimits_v1(Gpu *gpu, const NewLimits *limits) {
    OBEY_FAULTS(gpu);
    int code = refusal(gpu, limits->cgroup);
    if (code) return code;
    if (limits->soft > limits->hard || (limits->hard != NO_LIMIT && limits->hard > gpu->memory_mib << 20)) return INVALID_ARGUMENT;
    if (limits->hard < used_by(gpu, limits->cgroup)) return INVALID_ARGUMENT;
    char name[32], value[32];
    int length = snprintf(value, sizeof value, "%llu", limits->hard);
    Change change = begin_change(gpu);
    code = setxattr(limits->cgroup, limit_attribute(name, gpu->minor), value, length, 0) ? OPERATING_SYSTEM : SUCCESS;
    return end_change(&change, code, "memory-limit", limits->hard == NO_LIMIT ? 0 : limits->hard >> 20);
}

int nvmlDeviceGetMemoryLimits_v1(Gpu *gpu, Limits *limits) {
    OBEY_FAULTS(gpu);
    int code = refusal(gpu, limits->cgroup);
    if (code) return code;
    limits->soft = 0, limits->hard = read_limit(limits->cgroup, gpu->minor);
    limits->used = used_by(gpu, limits->cgroup);
    /* The kernel module gives this answer for a cgroup that has no limit. */
    return limits->hard == NO_LIMIT ? NOT_SUPPORTED : SUCCESS;
}

/* The driver keeps a GPU's limits only while the GPU is open or in this mode. */
int nvmlDeviceGetPersistenceMode(Gpu *gpu, unsigned *mode) {
    char path[PATH_MAX];
    OBEY_FAULTS(gpu);
    return *mode = !access(host_path(path, ".polydra-sim/nvml-persistent-%u", gpu->minor), F_OK), SUCCESS;
}

int nvmlDeviceSetPersistenceMode(Gpu *gpu, unsigned mode) {
    char path[PATH_MAX];
    OBEY_FAULTS(gpu);
    Change change = begin_change(gpu);
    host_path(path, ".polydra-sim/nvml-persistent-%u", gpu->minor);
    if (mode) close(creat(path, 0644));
    else unlink(path);
    return end_change(&change, SUCCESS, "persistence", mode);
}
