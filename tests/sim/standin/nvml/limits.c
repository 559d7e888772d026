/* Limits on a cgroup's memory, which came with driver 615. The reading `cgroup-memory`
 * stands for what every cgroup uses. */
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

int nvmlDeviceSetMemoryLimits_v1(Gpu *gpu, const NewLimits *limits) {
    OBEY_FAULTS(gpu);
    int code = refusal(gpu, limits->cgroup);
    if (code) return code;
    if (limits->soft > limits->hard || (limits->hard != NO_LIMIT && limits->hard > gpu->memory_mib << 20)) return INVALID_ARGUMENT;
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
    limits->used = read_use(limits->cgroup, gpu->minor, &(off_t){0});
    reading(gpu, "cgroup-memory", &limits->used);
    /* Users of driver 615 report this answer for a cgroup that has no limit. */
    return limits->hard == NO_LIMIT ? NOT_SUPPORTED : SUCCESS;
}
