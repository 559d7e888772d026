/* What runs on a GPU. */
#include "nvml.h"

/* Without a file it is idle. */
Load read_load(const Gpu *gpu, int gpu_instance) {
    Load load = {.milliwatts = 70000, .celsius = 30};
    FILE *file = gpu_instance == WHOLE_GPU ? open_file("r", ".polydra-sim/nvml/%s/load", gpu->dir)
                                           : open_file("r", ".polydra-sim/nvml/%s/load-%d", gpu->dir, gpu_instance);
    if (!file) return load;
    if (5 != fscanf(file, "%u %u %u %u %llu", &load.percent, &load.processes, &load.milliwatts, &load.celsius, &load.memory_bytes)) abort();
    fclose(file);
    return load;
}

/* A GPU in MIG mode has the sum of its instances'. Even an idle device has a little memory in use. */
static Load load_on(const Gpu *gpu) {
    Load load = read_load(gpu, gpu->gpu_instance);
    if (!load.memory_bytes) load.memory_bytes = (gpu->gpu_instance == WHOLE_GPU ? 1 : 12) << 20;
    Modes modes = gpu->gpu_instance == WHOLE_GPU ? read_modes(gpu) : (Modes){0};
    for (Instance *it = modes.instances; it < modes.instances + modes.count; it++) {
        Load part = read_load(gpu, it->id);
        load.processes += part.processes;
        load.memory_bytes += part.memory_bytes ? part.memory_bytes : 12 << 20;
    }
    return load;
}

typedef struct {
    unsigned version;
    unsigned long long total, reserved, free, used;
} Memory;

int nvmlDeviceGetMemoryInfo_v2(Gpu *gpu, Memory *memory) {
    OBEY_FAULTS(gpu);
    if (memory->version != (sizeof *memory | 2 << 24)) return ARGUMENT_VERSION_MISMATCH;
    if (!gpu->memory_mib) return NOT_SUPPORTED;
    memory->total = gpu->memory_mib << 20;
    memory->reserved = gpu->gpu_instance == WHOLE_GPU ? memory->total / 160 : 0;
    unsigned long long room = memory->total - memory->reserved, used = load_on(gpu).memory_bytes;
    memory->used = used < room ? used : room;
    memory->free = room - memory->used;
    return SUCCESS;
}

typedef struct {
    unsigned gpu, memory;
} Utilization;

int nvmlDeviceGetUtilizationRates(Gpu *gpu, Utilization *rates) {
    OBEY_FAULTS(gpu);
    if (gpu->gpu_instance != WHOLE_GPU) return INVALID_ARGUMENT;
    if (read_modes(gpu).mig) return NOT_SUPPORTED;
    unsigned percent = load_on(gpu).percent;
    return *rates = (Utilization){percent, percent / 2}, SUCCESS;
}

typedef struct {
    unsigned pid;
    unsigned long long memory_bytes;
    unsigned gpu_instance, compute_instance;
} Process;

/* The driver lists only the processes of the caller's PID namespace, and workloads are not in a pod's. */
static int sees_workloads(void) {
    char path[PATH_MAX], ours[64] = "", hosts[64] = "";
    return readlink("/proc/self/ns/pid", ours, sizeof ours - 1) > 0 && readlink(host_path(path, "proc/1/ns/pid"), hosts, sizeof hosts - 1) > 0 && !strcmp(ours, hosts);
}

int nvmlDeviceGetComputeRunningProcesses_v3(Gpu *gpu, unsigned *count, Process *processes) {
    OBEY_FAULTS(gpu);
    Load load = load_on(gpu);
    if (!sees_workloads()) load.processes = 0;
    unsigned room = *count;
    if ((*count = load.processes) > room) return INSUFFICIENT_SIZE;
    for (unsigned index = 0; index < load.processes; index++)
        processes[index] = (Process){4000 + index, load.memory_bytes / load.processes, gpu->gpu_instance, gpu->compute_instance};
    return SUCCESS;
}

int nvmlDeviceGetGraphicsRunningProcesses_v3(Gpu *gpu, unsigned *count, Process *processes) {
    (void)processes;
    OBEY_FAULTS(gpu);
    return *count = 0, SUCCESS;
}

/* Sensors are the board's, and a MIG device has none. */
#define SENSE(gpu, to, value) do { OBEY_FAULTS(gpu); if (gpu->gpu_instance != WHOLE_GPU) return INVALID_ARGUMENT; return *to = (value), SUCCESS; } while (0)

int nvmlDeviceGetTemperature(Gpu *gpu, unsigned sensor, unsigned *celsius) {
    if (sensor) return INVALID_ARGUMENT;
    SENSE(gpu, celsius, load_on(gpu).celsius);
}

int nvmlDeviceGetPowerUsage(Gpu *gpu, unsigned *milliwatts) { SENSE(gpu, milliwatts, load_on(gpu).milliwatts); }

/* Clock 2 is the memory's. */
int nvmlDeviceGetClockInfo(Gpu *gpu, unsigned clock, unsigned *mhz) { SENSE(gpu, mhz, clock == 2 ? 2619 : load_on(gpu).percent ? 1980 : 345); }

/* Bit 0 says that it is idle. */
int nvmlDeviceGetCurrentClocksThrottleReasons(Gpu *gpu, unsigned long long *reasons) { SENSE(gpu, reasons, !load_on(gpu).percent); }
