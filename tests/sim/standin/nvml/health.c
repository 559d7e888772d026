/* Error counters and XIDs. */
#include "nvml.h"

int nvmlDeviceGetTotalEccErrors(Gpu *gpu, unsigned uncorrected, unsigned aggregate, unsigned long long *count) {
    OBEY_FAULTS(gpu);
    *count = aggregate ? 7 : 0;
    if (!aggregate) reading(gpu, uncorrected ? "ecc" : "ecc-corrected", count);
    return gpu->ecc ? SUCCESS : NOT_SUPPORTED;
}

int nvmlDeviceGetRemappedRows(Gpu *gpu, unsigned *corrected, unsigned *uncorrected, unsigned *pending, unsigned *failed) {
    OBEY_FAULTS(gpu);
    unsigned long long is_pending = 0, has_failed = 0;
    reading(gpu, "remap-pending", &is_pending);
    reading(gpu, "remap-failed", &has_failed);
    *corrected = *uncorrected = 1, *pending = is_pending, *failed = has_failed;
    return gpu->major_capability >= 8 ? SUCCESS : NOT_SUPPORTED;
}

/* Row remapping took the place of this with Ampere. */
int nvmlDeviceGetRetiredPagesPendingStatus(Gpu *gpu, unsigned *pending) {
    OBEY_FAULTS(gpu);
    unsigned long long is_pending = 0;
    reading(gpu, "retirement-pending", &is_pending);
    *pending = is_pending;
    return gpu->major_capability < 8 && gpu->ecc ? SUCCESS : NOT_SUPPORTED;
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

/* Returns how many XIDs have come to the GPU's set, and fills in the one of this index. NVIDIA's own
 * mock gives an event to any set, and the reading `hears-all` makes this one do so. */
static unsigned xids(Gpu *gpu, unsigned index, Event *event) {
    FILE *file = open_file("r", ".polydra-sim/nvml-xids");
    char bus_id[32];
    unsigned count = 0;
    unsigned long long hears_all = 0;
    reading(gpu, "hears-all", &hears_all);
    for (unsigned xid, instance; file && fscanf(file, "%31s %u %u", bus_id, &xid, &instance) == 3;) {
        Gpu *named = strcasestr(gpu->bus_id, bus_id) ? gpu : hears_all ? gpu_at(bus_id) : NULL;
        if (named && count++ == index) *event = (Event){named, XID_EVENT, xid, instance, instance == ~0u ? ~0u : 0};
    }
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
