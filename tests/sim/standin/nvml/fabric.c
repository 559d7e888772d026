/* Each GPU's registration with its NVSwitches. */
#include "nvml.h"

enum { NO_FABRIC = 0, COMPLETED = 3 };

typedef struct {
    unsigned char cluster[16];
    unsigned status, clique;
    unsigned char state;
} FabricInfo;

/* Version 2 ends before `summary`. */
typedef struct {
    unsigned version;
    FabricInfo info;
    unsigned health;
    unsigned char summary;
} FabricInfoV;

static unsigned reading_or(const Gpu *gpu, const char *name, unsigned long long number) {
    reading(gpu, name, &number);
    return number;
}

/* GPUs register from Hopper on. Switches that serve only their own board give a UUID of zeros. */
int nvmlDeviceGetGpuFabricInfo(Gpu *gpu, FabricInfo *info) {
    OBEY_FAULTS(gpu);
    int registers = gpu->links && !gpu->bridged_to && gpu->major_capability >= 9;
    unsigned long long clique = 0;
    char uuid[96] = "00112233-4455-6677-8899-aabbccddeeff";
    int spans_nodes = text(gpu, uuid, "cluster") | reading(gpu, "clique", &clique);
    *info = (FabricInfo){.status = reading_or(gpu, "fabric-status", SUCCESS), .clique = clique, .state = reading_or(gpu, "fabric-state", registers ? COMPLETED : NO_FABRIC)};
    const char *digits = uuid;
    for (int index = 0, length; spans_nodes && index < 16; index++, digits += length) {
        digits += *digits == '-';
        if (sscanf(digits, "%2hhx%n", &info->cluster[index], &length) != 1) break;
    }
    return SUCCESS;
}

/* A driver before 580 lacks version 3, as this one does unless it has a summary to give. The state
 * comes through the exported call, so that a library that overrides that one changes both. */
int nvmlDeviceGetGpuFabricInfoV(Gpu *gpu, FabricInfoV *info) {
    OBEY_FAULTS(gpu);
    unsigned long long summary;
    if (info->version == (40 | 3 << 24) && reading(gpu, "fabric-summary", &summary)) info->summary = summary;
    else if (info->version != (36 | 2 << 24)) return ARGUMENT_VERSION_MISMATCH;
    info->health = reading_or(gpu, "fabric-health", 0);
    int (*volatile exported)(Gpu *, FabricInfo *) = nvmlDeviceGetGpuFabricInfo;
    return exported(gpu, &info->info);
}
