/* Start-up, and what each GPU is. */
#include "nvml.h"
#include <ctype.h>
#include <sys/file.h>

typedef struct {
    char legacy_bus_id[16];
    unsigned domain, bus, device, device_id, subsystem_id;
    char bus_id[32];
} PciInfo;

static Gpu gpus[64];
static unsigned gpu_count;

Gpu *find_gpu(const char *uuid) {
    for (Gpu *gpu = gpus; gpu < gpus + gpu_count; gpu++)
        if (!strcmp(gpu->uuid, uuid)) return gpu;
    return NULL;
}

Gpu *gpu_at(const char *bus_id) {
    for (Gpu *gpu = gpus; gpu < gpus + gpu_count; gpu++)
        if (strcasestr(gpu->bus_id, bus_id)) return gpu;
    return NULL;
}

enum { NO_ATTACH = 2 };

/* Returns whether the driver has the GPU, and with `opens` keeps it open for as long as this process lives. Only
 * a GPU that has a file in `users` can leave its driver. */
static int attach(Gpu *gpu, int opens) {
    char address[32], path[PATH_MAX];
    for (int place = 0; (address[place] = tolower(gpu->bus_id[place + 4])); place++) {}
    if (access(host_path(path, ".polydra-sim/users/%s", address), F_OK)) return 1;
    if (opens && !gpu->users && (gpu->users = fopen(path, "re"))) flock(fileno(gpu->users), LOCK_SH);
    if (!access(host_path(path, "sys/bus/pci/drivers/nvidia/%s", address), F_OK)) return 1;
    if (gpu->users) fclose(gpu->users), gpu->users = NULL;
    return 0;
}

int nvmlInitWithFlags(unsigned flags) {
    OBEY_FAULTS(NULL);
    char line[512] = "";
    FILE *file = open_file("r", "proc/driver/nvidia/version");
    if (!file) return DRIVER_NOT_LOADED;
    int matches = fgets(line, sizeof line, file) && strstr(line, own_version());
    fclose(file);
    if (!matches) return VERSION_MISMATCH;
    if (!(file = open_file("r", ".polydra-sim/nvml-gpus"))) return DRIVER_NOT_LOADED;
    for (gpu_count = 0; gpu_count < sizeof gpus / sizeof *gpus && fgets(line, sizeof line, file);) {
        Gpu *g = &gpus[gpu_count];
        int fields = sscanf(line, "%31s %95s %u %x %llu %d.%d %u %x %u %95[^\n]", g->bus_id, g->uuid, &g->minor, &g->device_id,
                                  &g->memory_mib, &g->major_capability, &g->minor_capability, &g->links, &g->bridged_to, &g->ecc, g->name);
        gpu_count += fields == 11 && attach(g, !(flags & NO_ATTACH));
        unsigned domain = 0, device = 0, function = 0;
        sscanf(g->bus_id, "%x:%x:%x.%x", &domain, &g->bus, &device, &function);
        if (domain || device || function) strcpy(g->dir, g->bus_id);
        else snprintf(g->dir, sizeof g->dir, "%02x", g->bus);
        g->gpu_instance = g->compute_instance = WHOLE_GPU;
    }
    fclose(file);
    return SUCCESS;
}

int nvmlInit_v2(void) { return nvmlInitWithFlags(0); }
int nvmlShutdown(void) { return SUCCESS; }
int nvmlSystemGetDriverVersion(char *to, unsigned size) { return copy(to, size, own_version()); }

int nvmlSystemGetCudaDriverVersion_v2(int *version) {
    OBEY_FAULTS(NULL);
    unsigned long long number = 12040;
    reading(gpus, "cuda-version", &number);
    return *version = number, SUCCESS;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
    OBEY_FAULTS(NULL);
    *count = gpu_count;
    return SUCCESS;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Gpu **gpu) {
    if (index >= gpu_count) return INVALID_ARGUMENT;
    OBEY_FAULTS(&gpus[index]);
    *gpu = &gpus[index];
    return attach(*gpu, 1) ? SUCCESS : NOT_FOUND;
}

int nvmlDeviceGetHandleByPciBusId_v2(const char *bus_id, Gpu **gpu) {
    if (!(*gpu = gpu_at(bus_id))) return NOT_FOUND;
    OBEY_FAULTS(*gpu);
    return attach(*gpu, 1) ? SUCCESS : NOT_FOUND;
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

int nvmlDeviceGetNvLinkState(Gpu *gpu, unsigned link, unsigned *active) {
    OBEY_FAULTS(gpu);
    *active = 1;
    return !gpu->links ? NOT_SUPPORTED : link < gpu->links ? SUCCESS : INVALID_ARGUMENT;
}

/* Without a bridge or a fact, every link ends at one of four switches. A guest may not see them. */
int nvmlDeviceGetNvLinkRemotePciInfo_v2(Gpu *gpu, unsigned link, PciInfo *pci) {
    OBEY_FAULTS(gpu);
    pci->bus = gpu->bridged_to ? gpu->bridged_to : 5 + link % 4;
    pci->device_id = (gpu->bridged_to ? gpu->device_id : 0x22a3) << 16 | 0x10de;
    snprintf(pci->bus_id, sizeof pci->bus_id, "00000000:%02X:00.0", pci->bus);
    char peer[96];
    if (text(gpu, peer, "peer-%u", link)) return strcmp(peer, "hidden") ? copy(pci->bus_id, sizeof pci->bus_id, peer) : NOT_SUPPORTED;
    return link < gpu->links ? SUCCESS : INVALID_ARGUMENT;
}

int nvmlDeviceGetVbiosVersion(Gpu *gpu, char *to, unsigned size) {
    OBEY_FAULTS(gpu);
    char version[96] = "96.00.99.00.01";
    text(gpu, version, "vbios");
    return copy(to, size, version);
}

int nvmlDeviceGetComputeMode(Gpu *gpu, unsigned *mode) {
    OBEY_FAULTS(gpu);
    unsigned long long number = 0;
    reading(gpu, "compute-mode", &number);
    FILE *file = open_file("r", ".polydra-sim/nvml/%s/compute-mode", gpu->dir);
    if (file && (fscanf(file, "%llu", &number) != 1 || fclose(file))) abort();
    return *mode = number, SUCCESS;
}

/* Only a GPU whose memory is a NUMA node has one. */
int nvmlDeviceGetNumaNodeId(Gpu *gpu, unsigned *node) {
    OBEY_FAULTS(gpu);
    unsigned long long number;
    return reading(gpu, "numa-node", &number) ? *node = number, SUCCESS : NOT_SUPPORTED;
}

/* 2 is a guest with a virtual GPU. */
int nvmlDeviceGetVirtualizationMode(Gpu *gpu, unsigned *mode) {
    OBEY_FAULTS(gpu);
    unsigned long long number = 0;
    reading(gpu, "virtualization", &number);
    return *mode = number, SUCCESS;
}
