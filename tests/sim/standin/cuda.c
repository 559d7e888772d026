/* Stands in for libcuda. Like the real one, it sees the GPUs and MIG instances whose nodes it may
 * open, and needs the driver's PTX compiler to load a module. It runs a kernel by interpreting its
 * PTX, of which it knows a few integer instructions.
 *
 * It learns of the GPUs from /proc/driver/nvidia. There, `standin-cuda-faults` may have lines of
 * `FUNCTION ACTION`, where ACTION is `hang`, `crash`, `corrupt` or an error code. With `corrupt`,
 * cuLaunchKernel computes a wrong value, and cuMemAlloc_v2 ignores the limit.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "cgroup_memory.h"

#define DRIVER "/proc/driver/nvidia"

enum {
    CORRUPT = -1, SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, NOT_INITIALIZED = 3, NO_DEVICE = 100,
    INVALID_DEVICE = 101, INVALID_CONTEXT = 201, INVALID_PTX = 218, JIT_COMPILER_NOT_FOUND = 221, NOT_FOUND = 500,
    ILLEGAL_ADDRESS = 700, SYSTEM_NOT_READY = 802, UNKNOWN = 999,
};

static int fault(const char *function) {
    FILE *file = fopen(DRIVER "/standin-cuda-faults", "r");
    int code = SUCCESS;
    for (char name[64], action[16]; file && fscanf(file, "%63s %15s", name, action) == 2;) {
        if (strcmp(name, function)) continue;
        while (!strcmp(action, "hang")) pause();
        if (!strcmp(action, "crash")) __builtin_trap();
        code = strcmp(action, "corrupt") ? atoi(action) : CORRUPT;
    }
    if (file) fclose(file);
    return code;
}

#define REQUIRE(condition, code) do { if (!(condition)) return code; } while (0)
#define OBEY_FAULTS() do { int code = fault(__func__); REQUIRE(code <= 0, code); } while (0)

int cuGetErrorName(int code, const char **name) {
#define NAME(error) case error: return *name = "CUDA_ERROR_" #error, SUCCESS;
    switch (code) {
        NAME(INVALID_VALUE) NAME(OUT_OF_MEMORY) NAME(NOT_INITIALIZED) NAME(NO_DEVICE) NAME(INVALID_DEVICE)
        NAME(INVALID_CONTEXT) NAME(INVALID_PTX) NAME(JIT_COMPILER_NOT_FOUND) NAME(NOT_FOUND) NAME(ILLEGAL_ADDRESS)
        NAME(SYSTEM_NOT_READY) NAME(UNKNOWN)
    }
    return *name = NULL, INVALID_VALUE;
}

/* Devices */

static struct { char uuid[64], gpu_uuid[64], bus_id[64]; unsigned minor; } devices[64];
static int device_count;

/* No driver is behind a simulated node, so an open that is allowed ends in ENXIO. */
static int may_open(const char *path) {
    int fd = open(path, O_RDWR);
    return fd < 0 ? errno == ENXIO : !close(fd);
}

/* The value of a line `KEY: VALUE`, or nothing. */
static char *field(const char *path, const char *key, char value[64]) {
    FILE *file = fopen(path, "r");
    value[0] = 0;
    for (char line[256]; file && fgets(line, sizeof line, file);)
        if (!strncmp(line, key, strlen(key))) sscanf(line + strlen(key), ": %63s", value);
    if (file) fclose(file);
    return value;
}

/* A node's number says which GPU it is, whatever its name. */
static int has_gpu(unsigned gpu_minor) {
    glob_t nodes = {0};
    struct stat node;
    int has = 0;
    glob("/dev/nvidia[0-9]*", 0, NULL, &nodes);
    for (char **path = nodes.gl_pathv; path && *path; path++)
        has |= !stat(*path, &node) && (minor(node.st_rdev) & 0xff) == gpu_minor && may_open(*path);
    globfree(&nodes);
    return has;
}

static int has_capability(const char *access) {
    char number[64], node[128];
    snprintf(node, sizeof node, "/dev/nvidia-caps/nvidia-cap%s", field(access, "DeviceFileMinor", number));
    return may_open(node);
}

static void add_device(const char *information, const char *uuid) {
    if (device_count == 64) return;
    field(information, "GPU UUID", devices[device_count].gpu_uuid);
    field(information, "Bus Location", devices[device_count].bus_id);
    devices[device_count].minor = atoi(field(information, "Device Minor", (char[64]){0}));
    strcpy(devices[device_count++].uuid, uuid);
}

static void add_gpu(const char *information) {
    char text[64], path[PATH_MAX];
    unsigned gpu_minor = atoi(field(information, "Device Minor", text)), bus = 0, gpu_instance, compute_instance;
    if (!has_gpu(gpu_minor)) return;
    sscanf(field(information, "Bus Location", text), "%*x:%x", &bus);
    glob_t instances = {0};
    snprintf(path, sizeof path, DRIVER "/capabilities/gpu%u/mig/gi*/ci*/access", gpu_minor);
    if (glob(path, 0, NULL, &instances)) add_device(information, field(information, "GPU UUID", text));
    for (char **access = instances.gl_pathv; access && *access; access++) {
        if (sscanf(strstr(*access, "/mig/"), "/mig/gi%u/ci%u", &gpu_instance, &compute_instance) != 2) continue;
        snprintf(path, sizeof path, DRIVER "/capabilities/gpu%u/mig/gi%u/access", gpu_minor, gpu_instance);
        /* The stand-in NVML makes an instance's UUID in the same way. */
        snprintf(text, sizeof text, "MIG-%08x-%04x-5%03x-8f3a-6c0d5b1e2a47", bus, gpu_instance, compute_instance);
        if (has_capability(path) && has_capability(*access)) add_device(information, text);
    }
    globfree(&instances);
}

/* A Jetson has one GPU, behind other nodes. The simulated one has no separate PTX compiler. */
static int is_jetson(void) { return !access("/dev/nvmap", F_OK); }

int cuInit(unsigned flags) {
    OBEY_FAULTS();
    REQUIRE(!flags, INVALID_VALUE);
    if (is_jetson()) {
        device_count = may_open("/dev/nvmap") && may_open("/dev/nvgpu/igpu0/ctrl");
        return device_count ? SUCCESS : NO_DEVICE;
    }
    REQUIRE(may_open("/dev/nvidiactl"), NO_DEVICE);
    REQUIRE(may_open("/dev/nvidia-uvm"), UNKNOWN);
    glob_t gpus = {0};
    device_count = 0;
    glob(DRIVER "/gpus/*/information", 0, NULL, &gpus);
    for (char **path = gpus.gl_pathv; path && *path; path++) add_gpu(*path);
    globfree(&gpus);
    /* A pod has the machine's own /proc, so there a GPU is known by its node alone. */
    for (unsigned minor = 0; minor < 64 && access(DRIVER, F_OK); minor++)
        if (has_gpu(minor)) devices[device_count++].minor = minor;
    return device_count ? SUCCESS : NO_DEVICE;
}

#define REQUIRE_DEVICE(device) do { \
    OBEY_FAULTS(); REQUIRE(device_count, NOT_INITIALIZED); REQUIRE(device >= 0 && device < device_count, INVALID_DEVICE); \
} while (0)

int cuDeviceGetCount(int *count) {
    REQUIRE_DEVICE(0);
    return *count = device_count, SUCCESS;
}

int cuDeviceGet(int *device, int ordinal) {
    REQUIRE_DEVICE(ordinal);
    return *device = ordinal, SUCCESS;
}

static int parse_uuid(unsigned char uuid[16], const char *text) {
    text += strlen("GPU");
    for (int index = 0; index < 16; index++, text += 2) {
        text += *text == '-';
        REQUIRE(sscanf(text, "%2hhx", &uuid[index]) == 1, UNKNOWN);
    }
    return SUCCESS;
}

int cuDeviceGetUuid(unsigned char uuid[16], int device) {
    REQUIRE_DEVICE(device);
    return parse_uuid(uuid, devices[device].gpu_uuid);
}

int cuDeviceGetUuid_v2(unsigned char uuid[16], int device) {
    REQUIRE_DEVICE(device);
    return parse_uuid(uuid, devices[device].uuid);
}

int cuDeviceGetPCIBusId(char *text, int size, int device) {
    REQUIRE_DEVICE(device);
    return snprintf(text, size, "%s", devices[device].bus_id) < size ? SUCCESS : INVALID_VALUE;
}

/* Contexts and memory. Device addresses are not the process's own, so only a copy reaches them.
 * Only the first MiB that a process allocates can hold data. */

static const uint64_t BASE = 0x7000000000000000;
static void *current;
static unsigned char memory[1 << 20];
static size_t allocated;
/* As on a GPU, a kernel's fault is reported by the calls that follow its launch. */
static int sticky_error;

#define REQUIRE_CONTEXT() do { OBEY_FAULTS(); REQUIRE(current, INVALID_CONTEXT); REQUIRE(!sticky_error, sticky_error); } while (0)

static void *at(uint64_t address, size_t size) {
    size_t backed = allocated < sizeof memory ? allocated : sizeof memory;
    return address >= BASE && size <= backed && address - BASE <= backed - size ? memory + (address - BASE) : NULL;
}

int cuDevicePrimaryCtxRetain(void **context, int device) {
    REQUIRE_DEVICE(device);
    return *context = &devices[device], SUCCESS;
}

int cuCtxSetCurrent(void *context) {
    OBEY_FAULTS();
    return current = context, SUCCESS;
}

int cuCtxSynchronize(void) {
    REQUIRE_CONTEXT();
    return SUCCESS;
}

/* The directory of this process's cgroup v2, which a host with cgroup v1 may mount as `unified`. */
static char *own_cgroup(char dir[PATH_MAX]) {
    FILE *file = fopen("/proc/self/cgroup", "r");
    char name[1024] = "";
    for (char line[1024]; file && fgets(line, sizeof line, file);) sscanf(line, "0::%1023[^\n]", name);
    if (file) fclose(file);
    snprintf(dir, PATH_MAX, "/sys/fs/cgroup%s%s", access("/sys/fs/cgroup/cgroup.controllers", F_OK) ? "/unified" : "", name);
    return dir;
}

static unsigned current_minor(void) { return ((typeof(&devices[0]))current)->minor; }

/* A limit counts as the GPU's total. Without one, every GPU has the same size. */
int cuMemGetInfo_v2(size_t *available, size_t *total) {
    REQUIRE_CONTEXT();
    char cgroup[PATH_MAX];
    size_t limit = read_limit(own_cgroup(cgroup), current_minor());
    size_t used = limit == NO_LIMIT ? allocated : read_use(cgroup, current_minor(), &(off_t){0});
    *total = limit == NO_LIMIT ? 81559ULL << 20 : limit;
    return *available = used < *total ? *total - used : 0, SUCCESS;
}

/* The lock lasts as long as the process, since the file is never closed. */
static int charge(size_t size) {
    char cgroup[PATH_MAX];
    if (read_limit(own_cgroup(cgroup), current_minor()) == NO_LIMIT) return SUCCESS;
    struct flock lock = {.l_type = F_RDLCK, .l_whence = SEEK_SET, .l_len = size};
    read_use(cgroup, current_minor(), &lock.l_start);
    return fcntl(open_account(cgroup), F_OFD_SETLK, &lock) ? UNKNOWN : SUCCESS;
}

int cuMemAlloc_v2(uint64_t *address, size_t size) {
    REQUIRE_CONTEXT();
    size_t available, total;
    REQUIRE(size, INVALID_VALUE);
    REQUIRE(fault(__func__) == CORRUPT || (!cuMemGetInfo_v2(&available, &total) && size <= available), OUT_OF_MEMORY);
    REQUIRE(!charge(size), UNKNOWN);
    return *address = BASE + allocated, allocated += size, SUCCESS;
}

int cuMemcpyHtoD_v2(uint64_t to, const void *from, size_t size) {
    REQUIRE_CONTEXT();
    REQUIRE(at(to, size), INVALID_VALUE);
    return memcpy(at(to, size), from, size), SUCCESS;
}

int cuMemcpyDtoH_v2(void *to, uint64_t from, size_t size) {
    REQUIRE_CONTEXT();
    REQUIRE(at(from, size), INVALID_VALUE);
    return memcpy(to, at(from, size), size), SUCCESS;
}

/* PTX */

typedef char Word[32];

/* One kernel. Each instruction is its name and its operands, without their brackets. */
typedef struct {
    Word name, parameters[8], code[64][5];
    int parameter_count, length;
} Module;

typedef struct {
    uint64_t narrow[32], wide[32], block, block_size, thread, literal;
} Thread;

static uint64_t *operand(Thread *thread, const char *word) {
    unsigned index;
    if (!strcmp(word, "%ctaid.x")) return &thread->block;
    if (!strcmp(word, "%ntid.x")) return &thread->block_size;
    if (!strcmp(word, "%tid.x")) return &thread->thread;
    if (sscanf(word, "%%rd%u", &index) == 1) return &thread->wide[index % 32];
    if (sscanf(word, "%%r%u", &index) == 1) return &thread->narrow[index % 32];
    return thread->literal = strtoull(word, NULL, 0), &thread->literal;
}

static int execute(const Module *module, Thread thread, void **arguments) {
    for (int line = 0; line < module->length; line++) {
        const Word *words = module->code[line];
        uint64_t a = *operand(&thread, words[2]), b = *operand(&thread, words[3]), c = *operand(&thread, words[4]);
        uint64_t *first = operand(&thread, words[1]);
#define IS(name) !strcmp(words[0], name)
        if (IS("ret")) return SUCCESS;
        else if (IS("mov.u32") || IS("cvta.to.global.u64")) *first = a;
        else if (IS("add.u64")) *first = a + b;
        else if (IS("mul.wide.u32")) *first = (uint64_t)(uint32_t)a * (uint32_t)b;
        else if (IS("mad.lo.u32")) *first = (uint32_t)(a * b + c);
        else if (IS("ld.global.u32") || IS("st.global.u32")) {
            uint32_t *cell = at(IS("ld.global.u32") ? a : *first, 4);
            REQUIRE(cell, ILLEGAL_ADDRESS);
            if (IS("ld.global.u32")) *first = *cell;
            else *cell = a;
        } else if (IS("ld.param.u64") || IS("ld.param.u32")) {
            int index = 0;
            while (index < module->parameter_count && strcmp(module->parameters[index], words[2])) index++;
            REQUIRE(index < module->parameter_count, INVALID_PTX);
            *first = IS("ld.param.u64") ? *(uint64_t *)arguments[index] : *(uint32_t *)arguments[index];
        } else return INVALID_PTX;
    }
    return SUCCESS;
}

int cuModuleLoadData(Module **loaded, const char *text) {
    REQUIRE_CONTEXT();
    REQUIRE(is_jetson() || dlopen("libnvidia-ptxjitcompiler.so.1", RTLD_NOW), JIT_COMPILER_NOT_FOUND);
    const char *entry = strstr(text, ".entry"), *body = entry ? strchr(entry, '{') : NULL;
    Module *module = *loaded = calloc(1, sizeof *module);
    REQUIRE(module && body && strstr(text, ".version") && strstr(text, ".target"), INVALID_PTX);
    sscanf(entry, ".entry %31[^( ]", module->name);
    while ((entry = strstr(entry + 1, ".param ")) && entry < body && module->parameter_count < 8)
        sscanf(entry, ".param %*s %31[^,) ]", module->parameters[module->parameter_count++]);
    char *statements = strndup(body + 1, strcspn(body + 1, "}")), *rest = statements, *position;
    for (char *statement; (statement = strsep(&rest, ";")) && module->length < 64;) {
        int count = 0;
        for (char *word; count < 5 && (word = strtok_r(count ? NULL : statement, " \t\n,[]", &position)); count++) {
            if (!strcmp(word, ".reg")) break;
            snprintf(module->code[module->length][count], sizeof(Word), "%s", word);
        }
        module->length += count > 0;
    }
    free(statements);
    return SUCCESS;
}

int cuModuleGetFunction(Module **function, Module *module, const char *name) {
    REQUIRE_CONTEXT();
    return *function = module, strcmp(module->name, name) ? NOT_FOUND : SUCCESS;
}

int cuLaunchKernel(Module *function, unsigned blocks, unsigned grid_y, unsigned grid_z, unsigned threads,
                   unsigned block_y, unsigned block_z, unsigned shared_bytes, void *stream, void **arguments, void **extra) {
    REQUIRE_CONTEXT();
    REQUIRE(grid_y * grid_z * block_y * block_z == 1 && threads <= 1024 && !shared_bytes && !stream && !extra, INVALID_VALUE);
    for (unsigned index = 0; index < blocks * threads && !sticky_error; index++) {
        Thread thread = {.block = index / threads, .block_size = threads, .thread = index % threads};
        sticky_error = execute(function, thread, arguments);
    }
    if (fault(__func__) == CORRUPT) memory[allocated / 2] ^= 1;
    return SUCCESS;
}
