/* Stands in for libnvidia-ml. Its state is in the nearest `.polydra-sim` directory above it, and is
 * read at every call unless said otherwise:
 *
 *   nvml-gpus      one GPU a line, read at start as the real library enumerates only then
 *   nvml-faults    lines of `FUNCTION ACTION [BUS_ID]`. FUNCTION is the start of a name. ACTION is
 *                  `hang`, `crash` or an NVML return code.
 *   nvml-facts     lines of `BUS_ID NAME VALUE`, for what else is known of a real machine's GPU
 *   nvml-readings  more such lines, which win over those
 *   nvml-xids      lines of `BUS_ID XID GPU_INSTANCE`. Each that is added is one event.
 *   nvml-kill      `PID N before|after HELPER`: kills PID at the Nth change that it or HELPER asks for
 *   nvml-journal   a line for each change that was made
 *   nvml-lock      held by whoever changes a GPU
 *   nvml/BUS/      in two hex digits, or the whole bus ID unless the rest of it is zeros: `profiles`,
 *                  `modes`, `load` and `load-GPU_INSTANCE`, as the structures below, a line each;
 *                  `compute-mode`, as a number
 */
#define _GNU_SOURCE
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    SUCCESS = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NO_PERMISSION = 4, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7,
    DRIVER_NOT_LOADED = 9, TIMEOUT = 10, RESET_REQUIRED = 16, VERSION_MISMATCH = 18, IN_USE = 19,
    INSUFFICIENT_RESOURCES = 23, ARGUMENT_VERSION_MISMATCH = 25,
};
enum { MAX_INSTANCES = 7, WHOLE_GPU = -1 };

/* A GPU, or a MIG device on one. */
typedef struct {
    char bus_id[32], dir[32], uuid[96], name[96];
    unsigned bus, minor, device_id, links, bridged_to, ecc;
    int gpu_instance, compute_instance, major_capability, minor_capability;
    unsigned long long memory_mib;
    FILE *users;
} Gpu;

/* `index` is the constant that asks for it, and `starts` has a bit for each placement. */
typedef struct {
    unsigned index, id, compute_slices, count, memory_mib, size, starts;
    char name[32];
} Profile;

/* `compute` has, by ID, the slices of each compute instance. */
typedef struct {
    unsigned id, profile, start, memory_mib, compute[MAX_INSTANCES];
} Instance;

/* The first three are one line, and each instance is another. */
typedef struct {
    unsigned mig, pending_mig, time_slice, count;
    Instance instances[MAX_INSTANCES];
} Modes;

typedef struct {
    unsigned percent, processes, milliwatts, celsius;
    unsigned long long memory_bytes;
} Load;

/* What the handle of a GPU instance or a compute instance points to. */
typedef struct {
    Gpu *gpu;
    unsigned gpu_instance, compute_instance;
} Handle;

typedef struct {
    unsigned start, size;
} Placement;

/* A call that changes a GPU, from `begin_change` to `end_change`. */
typedef struct {
    Gpu *gpu;
    Modes modes;
    FILE *lock;
    pid_t to_kill;
} Change;

#pragma GCC visibility push(hidden)
const char *own_version(void);
/* These two take a path of the simulated host, as a format. */
char *host_path(char path[PATH_MAX], const char *format, ...);
FILE *open_file(const char *mode, const char *format, ...);
int fault(const char *function, const Gpu *gpu);
/* These two return whether the GPU has such a line. The name of the first is a format. */
int text(const Gpu *gpu, char value[96], const char *format, ...);
int reading(const Gpu *gpu, const char *wanted, unsigned long long *number);
int copy(char *to, unsigned size, const char *text);
/* A lasting copy, the same for equal content. */
void *intern(const void *content, size_t size);

Gpu *find_gpu(const char *uuid);
Gpu *gpu_at(const char *bus_id);
int has_mig(const Gpu *gpu);
int find_profile(const Gpu *gpu, int by_index, unsigned number, Profile *profile);
Modes read_modes(const Gpu *gpu);
int write_modes(const Gpu *gpu, const Modes *modes);
Instance *find_instance(Modes *modes, unsigned id);
unsigned compute_slices(unsigned compute_profile);
Load read_load(const Gpu *gpu, int gpu_instance);
Change begin_change(Gpu *gpu);
int end_change(Change *change, int code, const char *what, unsigned number);
#pragma GCC visibility pop

/* A hang lasts for as long as its line does. */
#define OBEY_FAULTS(gpu) do { int code; while ((code = fault(__func__, gpu)) < 0) usleep(100000); if (code) return code; } while (0)
