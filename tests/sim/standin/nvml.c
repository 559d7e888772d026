/* Stands in for libnvidia-ml. Its state is in the nearest `.polydra-sim` directory above it:
 *
 *   nvml-gpus    one GPU a line, read at start as the real library enumerates only then
 *   nvml-mig     one MIG compute instance a line, read at every call
 *   nvml-faults  lines of `FUNCTION ACTION [BUS_ID]`, read at every call. FUNCTION is the start of
 *                a name. ACTION is `hang`, `crash` or an NVML return code.
 *   nvml-readings  lines of `BUS_ID NAME NUMBER`, read at every call
 *   nvml-xids    lines of `BUS_ID XID GPU_INSTANCE`. Each that is added is one event.
 */
#include "own_path.h"
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

enum { SUCCESS = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, DRIVER_NOT_LOADED = 9, TIMEOUT = 10, VERSION_MISMATCH = 18, ARGUMENT_VERSION_MISMATCH = 25 };

typedef struct {
    char bus_id[32], uuid[96], name[96];
    unsigned minor, device_id, links, bridged_to, ecc, mig, gpu_instance, compute_instance;
    int major_capability, minor_capability;
    unsigned long long memory_mib;
} Gpu;

typedef struct {
    char legacy_bus_id[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char bus_id[32];
} PciInfo;

typedef struct {
    unsigned version;
    unsigned long long total, reserved, free, used;
} Memory;

static Gpu gpus[64];
static unsigned gpu_count;

/* The driver version, which is the end of this library's file name. */
static const char *own_version(void) {
    const char *suffix = strstr(strrchr(own_path(), '/'), ".so.");
    return suffix ? suffix + 4 : "";
}

static FILE *open_above(const char *relative) {
    char dir[PATH_MAX], path[2 * PATH_MAX];
    strcpy(dir, own_path());
    for (char *slash; (slash = strrchr(dir, '/'));) {
        *slash = 0;
        snprintf(path, sizeof path, "%s/.polydra-sim", dir);
        if (access(path, F_OK)) continue;
        snprintf(path, sizeof path, "%s/%s", dir, relative);
        return fopen(path, "r");
    }
    return NULL;
}

static int fault(const char *function, const Gpu *gpu) {
    FILE *file = open_above(".polydra-sim/nvml-faults");
    char line[256], start[96], action[32], bus_id[32];
    int code = SUCCESS;
    while (file && fgets(line, sizeof line, file)) {
        int fields = sscanf(line, "%95s %31s %31s", start, action, bus_id);
        if (fields < 2 || strncmp(function, start, strlen(start))) continue;
        if (fields == 3 && !(gpu && strcasestr(gpu->bus_id, bus_id))) continue;
        if (!strcmp(action, "hang")) {
            fclose(file);
            return -1;
        }
        if (!strcmp(action, "crash")) raise(SIGKILL);
        code = atoi(action);
    }
    if (file) fclose(file);
    return code;
}

/* A hang lasts for as long as its line does. */
#define OBEY_FAULTS(gpu) do { int code; while ((code = fault(__func__, gpu)) < 0) usleep(100000); if (code) return code; } while (0)

static int reading(const Gpu *gpu, const char *wanted, unsigned long long *number) {
    FILE *file = open_above(".polydra-sim/nvml-readings");
    char bus_id[32], name[32];
    int is_found = 0;
    for (unsigned long long value; file && fscanf(file, "%31s %31s %llu", bus_id, name, &value) == 3;)
        if (strcasestr(gpu->bus_id, bus_id) && !strcmp(name, wanted)) *number = value, is_found = 1;
    if (file) fclose(file);
    return is_found;
}

static int copy(char *to, unsigned size, const char *text) {
    return (unsigned)snprintf(to, size, "%s", text) < size ? SUCCESS : INSUFFICIENT_SIZE;
}

int nvmlInitWithFlags(unsigned flags) {
    (void)flags;
    OBEY_FAULTS(NULL);
    char line[512] = "";
    FILE *file = open_above("proc/driver/nvidia/version");
    if (!file) return DRIVER_NOT_LOADED;
    int matches = fgets(line, sizeof line, file) && strstr(line, own_version());
    fclose(file);
    if (!matches) return VERSION_MISMATCH;
    if (!(file = open_above(".polydra-sim/nvml-gpus"))) return DRIVER_NOT_LOADED;
    for (gpu_count = 0; gpu_count < sizeof gpus / sizeof *gpus && fgets(line, sizeof line, file);) {
        Gpu *g = &gpus[gpu_count];
        gpu_count += 12 == sscanf(line, "%31s %95s %u %x %llu %d.%d %u %x %u %u %95[^\n]", g->bus_id, g->uuid, &g->minor, &g->device_id,
                                  &g->memory_mib, &g->major_capability, &g->minor_capability, &g->links, &g->bridged_to, &g->ecc, &g->mig, g->name);
    }
    fclose(file);
    return SUCCESS;
}

int nvmlInit_v2(void) { return nvmlInitWithFlags(0); }
int nvmlShutdown(void) { return SUCCESS; }
int nvmlSystemGetDriverVersion(char *to, unsigned size) { return copy(to, size, own_version()); }

int nvmlSystemGetCudaDriverVersion_v2(int *version) { return *version = 12040, SUCCESS; }

int nvmlDeviceGetCount_v2(unsigned *count) {
    OBEY_FAULTS(NULL);
    *count = gpu_count;
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Gpu **gpu) {
    if (index >= gpu_count) return INVALID_ARGUMENT;
    OBEY_FAULTS(&gpus[index]);
    *gpu = &gpus[index];
    return SUCCESS;
}

int nvmlDeviceGetPciInfo_v3(Gpu *gpu, PciInfo *pci) {
    OBEY_FAULTS(gpu);
    sscanf(gpu->bus_id, "%x:%x:%x", &pci->domain, &pci->bus, &pci->device);
    pci->device_id = gpu->device_id << 16 | 0x10de;
    copy(pci->legacy_bus_id, sizeof pci->legacy_bus_id, gpu->bus_id + 4);
    return copy(pci->bus_id, sizeof pci->bus_id, gpu->bus_id);
}

int nvmlDeviceGetUUID(Gpu *gpu, char *to, unsigned size) {
    OBEY_FAULTS(gpu);
    return copy(to, size, gpu->uuid);
}

int nvmlDeviceGetName(Gpu *gpu, char *to, unsigned size) {
    OBEY_FAULTS(gpu);
    return copy(to, size, gpu->name);
}

int nvmlDeviceGetMinorNumber(Gpu *gpu, unsigned *minor) {
    OBEY_FAULTS(gpu);
    *minor = gpu->minor;
    return SUCCESS;
}

int nvmlDeviceGetMemoryInfo_v2(Gpu *gpu, Memory *memory) {
    OBEY_FAULTS(gpu);
    if (memory->version != (sizeof *memory | 2 << 24)) return ARGUMENT_VERSION_MISMATCH;
    if (!gpu->memory_mib) return NOT_SUPPORTED;
    memory->total = memory->free = gpu->memory_mib << 20;
    return SUCCESS;
}

int nvmlDeviceGetCudaComputeCapability(Gpu *gpu, int *major, int *minor) {
    OBEY_FAULTS(gpu);
    *major = gpu->major_capability;
    *minor = gpu->minor_capability;
    return SUCCESS;
}

int nvmlDeviceGetEccMode(Gpu *gpu, unsigned *current, unsigned *pending) {
    OBEY_FAULTS(gpu);
    *current = *pending = gpu->ecc;
    return gpu->ecc ? SUCCESS : NOT_SUPPORTED;
}

int nvmlDeviceGetMigMode(Gpu *gpu, unsigned *current, unsigned *pending) {
    OBEY_FAULTS(gpu);
    *current = *pending = gpu->mig;
    return gpu->ecc && gpu->major_capability >= 8 ? SUCCESS : NOT_SUPPORTED;
}

enum { MAX_INSTANCES = 7 };

int nvmlDeviceGetMaxMigDeviceCount(Gpu *gpu, unsigned *count) {
    OBEY_FAULTS(gpu);
    *count = MAX_INSTANCES;
    return SUCCESS;
}

int nvmlDeviceGetMigDeviceHandleByIndex(Gpu *gpu, unsigned index, Gpu **handle) {
    OBEY_FAULTS(gpu);
    if (index >= MAX_INSTANCES) return INVALID_ARGUMENT;
    static Gpu instances[sizeof gpus / sizeof *gpus][MAX_INSTANCES];
    Gpu *it = *handle = &instances[gpu - gpus][index];
    FILE *file = open_above(".polydra-sim/nvml-mig");
    char line[512];
    int code = NOT_FOUND;
    while (code && file && fgets(line, sizeof line, file)) {
        int fields = sscanf(line, "%31s %u %u %llu %95s %95[^\n]", it->bus_id, &it->gpu_instance, &it->compute_instance,
                            &it->memory_mib, it->uuid, it->name);
        if (fields == 6 && !strcmp(it->bus_id, gpu->bus_id) && index-- == 0) code = SUCCESS;
    }
    if (file) fclose(file);
    return code;
}

int nvmlDeviceGetGpuInstanceId(Gpu *instance, unsigned *id) {
    OBEY_FAULTS(instance);
    *id = instance->gpu_instance;
    return SUCCESS;
}

int nvmlDeviceGetComputeInstanceId(Gpu *instance, unsigned *id) {
    OBEY_FAULTS(instance);
    *id = instance->compute_instance;
    return SUCCESS;
}

int nvmlDeviceGetNvLinkState(Gpu *gpu, unsigned link, unsigned *active) {
    OBEY_FAULTS(gpu);
    *active = 1;
    return !gpu->links ? NOT_SUPPORTED : link < gpu->links ? SUCCESS : INVALID_ARGUMENT;
}

/* Without a bridge, every link ends at one of four switches. */
int nvmlDeviceGetNvLinkRemotePciInfo_v2(Gpu *gpu, unsigned link, PciInfo *pci) {
    OBEY_FAULTS(gpu);
    pci->bus = gpu->bridged_to ? gpu->bridged_to : 5 + link % 4;
    pci->device_id = (gpu->bridged_to ? gpu->device_id : 0x22a3) << 16 | 0x10de;
    snprintf(pci->bus_id, sizeof pci->bus_id, "00000000:%02X:00.0", pci->bus);
    return link < gpu->links ? SUCCESS : INVALID_ARGUMENT;
}

int nvmlDeviceGetVbiosVersion(Gpu *gpu, char *to, unsigned size) {
    OBEY_FAULTS(gpu);
    return copy(to, size, "96.00.99.00.01");
}

int nvmlDeviceGetTotalEccErrors(Gpu *gpu, unsigned uncorrected, unsigned aggregate, unsigned long long *count) {
    OBEY_FAULTS(gpu);
    *count = uncorrected && !aggregate ? 0 : 7;
    if (uncorrected && !aggregate) reading(gpu, "ecc", count);
    return gpu->ecc ? SUCCESS : NOT_SUPPORTED;
}

int nvmlDeviceGetRemappedRows(Gpu *gpu, unsigned *corrected, unsigned *uncorrected, unsigned *pending, unsigned *failed) {
    OBEY_FAULTS(gpu);
    unsigned long long has_failed = 0;
    reading(gpu, "remap-failed", &has_failed);
    *corrected = *uncorrected = 1, *pending = 0, *failed = has_failed;
    return gpu->major_capability >= 8 ? SUCCESS : NOT_SUPPORTED;
}

int nvmlDeviceGetTotalEnergyConsumption(Gpu *gpu, unsigned long long *millijoules) {
    OBEY_FAULTS(gpu);
    *millijoules = 1000000;
    reading(gpu, "energy", millijoules);
    return SUCCESS;
}

typedef struct {
    unsigned field, scope;
    long long timestamp, latency;
    unsigned type, code;
    unsigned long long value;
} FieldValue;

/* As in a driver before 570, unless there is a reading. */
int nvmlDeviceGetFieldValues(Gpu *gpu, int count, FieldValue *values) {
    OBEY_FAULTS(gpu);
    for (FieldValue *it = values; it < values + count; it++) {
        it->type = 1;
        it->code = it->field == 230 && reading(gpu, "recovery-action", &it->value) ? SUCCESS : INVALID_ARGUMENT;
    }
    return SUCCESS;
}

typedef struct {
    unsigned char cluster[16];
    unsigned status, clique;
    unsigned char state;
} FabricInfo;

/* A board whose switches serve only itself is ready too, with a UUID of zeros. */
int nvmlDeviceGetGpuFabricInfo(Gpu *gpu, FabricInfo *info) {
    OBEY_FAULTS(gpu);
    unsigned long long clique = 0;
    int spans_nodes = reading(gpu, "clique", &clique);
    *info = (FabricInfo){.clique = clique, .state = 3};
    for (int index = 0; spans_nodes && index < 16; index++) info->cluster[index] = 0x11 * index;
    return gpu->links && !gpu->bridged_to ? SUCCESS : NOT_SUPPORTED;
}

typedef struct {
    Gpu *gpu;
    unsigned long long type, data;
    unsigned gpu_instance, compute_instance;
} Event;

/* For one GPU. */
typedef struct {
    Gpu *gpu;
    unsigned seen;
} EventSet;

enum { XID_EVENT = 8 };

/* Returns how many XIDs the GPU has had, and fills in the one of this index. */
static unsigned xids(Gpu *gpu, unsigned index, Event *event) {
    FILE *file = open_above(".polydra-sim/nvml-xids");
    char bus_id[32];
    unsigned count = 0;
    for (unsigned xid, instance; file && fscanf(file, "%31s %u %u", bus_id, &xid, &instance) == 3;)
        if (strcasestr(gpu->bus_id, bus_id) && count++ == index) *event = (Event){gpu, XID_EVENT, xid, instance, instance == ~0u ? ~0u : 0};
    if (file) fclose(file);
    return count;
}

int nvmlEventSetCreate(EventSet **set) { return (*set = calloc(1, sizeof **set)) ? SUCCESS : INSUFFICIENT_SIZE; }
int nvmlEventSetFree(EventSet *set) { return free(set), SUCCESS; }

int nvmlDeviceRegisterEvents(Gpu *gpu, unsigned long long types, EventSet *set) {
    OBEY_FAULTS(gpu);
    if (!(types & XID_EVENT) || set->gpu) return NOT_SUPPORTED;
    *set = (EventSet){gpu, xids(gpu, ~0u, NULL)};
    return SUCCESS;
}

int nvmlEventSetWait_v2(EventSet *set, Event *event, unsigned milliseconds) {
    for (unsigned waited = 0; waited <= milliseconds; waited += 200, usleep(200000)) {
        unsigned count = xids(set->gpu, set->seen, event);
        if (count > set->seen) return set->seen++, SUCCESS;
        set->seen = count;
    }
    return TIMEOUT;
}
