/* Preloaded, this answers vendors' ioctls for the simulated host in whose `.polydra-sim` it lies.
 *
 *   ioctl/dev/NAME  what the node answers, read at every call: `xe|i915 BYTES...` with a size for
 *                   each tile, `habanalabs BYTES`, `neuron BUS [DOMAIN SLOT FUNCTION]`,
 *                   `nvidia FABRIC_STATUS`, `errno N`, or `hang ` for none. `denied` fails the open.
 *   ioctl/dev/NAME.load  `BYTES PERCENT PROCESSES MILLIWATTS`, for the answers that tell of load
 *   failures/PATH.errno  the error number with which opening a file or directory fails
 *   opened          if it exists, each node that is opened is added to it
 *
 * A link in its sysfs to `counter VALUE RATE TIME` reads as a counter that had VALUE at the Unix
 * time TIME, and grows by RATE a second. sysfs_stores.h answers the writes that split a GPU,
 * and neuron_scrub.h the ioctls that clear a chip.
 */
#include "own_path.h"
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

static char state[PATH_MAX], root[PATH_MAX], answers[PATH_MAX + 8], failures[PATH_MAX + 16];

__attribute__((constructor)) static void find_host(void) {
    *strrchr(strcpy(state, own_path()), '/') = 0;
    *strrchr(strcpy(root, state), '/') = 0;
    snprintf(answers, sizeof answers, "%s/ioctl/", state);
    snprintf(failures, sizeof failures, "%s/failures", state);
    if (access(failures, F_OK)) failures[0] = 0;
}

static int open_directly(const char *path, int flags, mode_t mode) {
    return syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}

#include "sysfs_stores.h"
#include "neuron_scrub.h"

static int open_counter(const char *path) {
    char target[256] = "";
    double value, rate, since;
    struct timespec now;
    if (readlink(path, target, sizeof target - 1) < 0 || sscanf(target, "counter %lf %lf %lf", &value, &rate, &since) != 3)
        return errno = ENOENT, -1;
    int file = memfd_create("counter", MFD_CLOEXEC);
    if (file < 0) return -1;
    clock_gettime(CLOCK_REALTIME, &now);
    dprintf(file, "%llu\n", (unsigned long long)(value + rate * (now.tv_sec + now.tv_nsec / 1e9 - since)));
    lseek(file, 0, SEEK_SET);
    return file;
}

/* Sets `errno` if this path is one that must fail. */
static int must_fail(const char *path) {
    char real[PATH_MAX], other[3 * PATH_MAX], number[8] = "";
    size_t length = strlen(root);
    if (!failures[0] || !realpath(path, real) || strncmp(real, root, length)) return 0;
    snprintf(other, sizeof other, "%s%s.errno", failures, real + length);
    int file = open_directly(other, O_RDONLY | O_CLOEXEC, 0);
    if (file < 0) return 0;
    int code = read(file, number, sizeof number - 1) > 0 ? atoi(number) : 0;
    close(file);
    return errno = code;
}

DIR *opendir(const char *path) {
    DIR *(*next)(const char *) = (DIR *(*)(const char *))dlsym(RTLD_NEXT, "opendir");
    return must_fail(path) ? NULL : next(path);
}

static int open_file(const char *path, int flags, mode_t mode) {
    if (must_fail(path)) return -1;
    int file = open_directly(path, flags, mode);
    note_store(path, flags, file);
    return file < 0 && errno == ENOENT && strstr(path, "/sys/") ? open_counter(path) : file;
}

/* A simulated node has no driver, so its caller gets the file of its answers instead. */
int open64(const char *path, int flags, ...) {
    va_list arguments;
    va_start(arguments, flags);
    mode_t mode = va_arg(arguments, mode_t);
    va_end(arguments);
    char real[PATH_MAX], other[3 * PATH_MAX], word[8] = "";
    size_t length = strlen(root);
    if (!strstr(path, "/dev/") || !realpath(path, real) || strncmp(real, root, length) || strncmp(real + length, "/dev/", 5))
        return open_file(path, flags, mode);

    snprintf(other, sizeof other, "%s/opened", state);
    int log = open_directly(other, O_WRONLY | O_APPEND, 0);
    if (log >= 0) dprintf(log, "%s %s\n", real + length, (flags & O_ACCMODE) == O_WRONLY ? "w" : "r"), close(log);

    snprintf(other, sizeof other, "%s%s", answers, real + length + 1);
    int file = open_directly(other, O_RDONLY | O_CLOEXEC, 0);
    if (file < 0) return open_directly(path, flags, mode);
    if (pread(file, word, 6, 0) < 6 || strcmp(word, "denied")) return file;
    close(file);
    return errno = EACCES, -1;
}

static int fail(int code) { return errno = code, -1; }

struct load { unsigned long long bytes, percent, processes, milliwatts; };

static struct load load_of(const char *answer) {
    struct load load = {0};
    char path[PATH_MAX + 8], text[128] = "";
    snprintf(path, sizeof path, "%s.load", answer);
    int file = open_directly(path, O_RDONLY | O_CLOEXEC, 0);
    if (file < 0) return load;
    if (read(file, text, sizeof text - 1) > 0) sscanf(text, "%llu %llu %llu %llu", &load.bytes, &load.percent, &load.processes, &load.milliwatts);
    close(file);
    return load;
}

/* System memory first, then each tile's. Returns the size of the reply. xe, whose header is the
 * shorter, tells what is used and i915 what is free; both count the driver's own 34 MiB. */
static uint32_t regions(char *sizes, size_t header, char *reply, uint64_t bytes) {
    bytes += 34 << 20;
    uint32_t count = 0;
    for (uint64_t size = 1ull << 36; size; size = strtoull(sizes, &sizes, 10), count++) {
        if (!reply) continue;
        char *region = memset(reply + header + 88 * count, 0, 88);
        *(uint16_t *)region = count > 0;
        memcpy(region + 8, &size, 8);
        uint64_t used = !count ? 0 : bytes < size ? bytes : size, told = header == 8 ? used : size - used;
        memcpy(region + 16, &told, 8);
        bytes -= used;
    }
    if (reply) memcpy(reply, &count, 4);
    return header + 88 * count;
}

static int answer(const char *path, const char *driver, char *values, uint32_t request, void *argument) {
    struct load load = load_of(path);
    if (!strcmp(driver, "errno")) return fail(atoi(values));
    while (!strcmp(driver, "hang")) pause();
    if (!strcmp(driver, "xe") && request == 0xc0286440) {
        struct { uint64_t extensions; uint32_t query, size; char *data; uint64_t reserved[2]; } *xe = argument;
        uint32_t size = regions(values, 8, NULL, 0);
        if (xe->extensions || xe->query != 1 || (xe->size && xe->size != size) || xe->reserved[0] || xe->reserved[1]) return fail(EINVAL);
        xe->size = regions(values, 8, xe->size ? xe->data : NULL, load.bytes);
    } else if (!strcmp(driver, "i915") && request == 0xc0106479) {
        struct { uint32_t count, flags; struct { uint64_t id; int32_t length; uint32_t flags; char *data; } *item; } *i915 = argument;
        if (i915->count != 1 || i915->flags) return fail(EINVAL);
        int32_t size = regions(values, 16, NULL, 0), given = i915->item->length;
        int is_valid = i915->item->id == 4 && (!given || given >= size);
        i915->item->length = is_valid ? (int32_t)regions(values, 16, given ? i915->item->data : NULL, load.bytes) : -EINVAL;
    } else if (!strcmp(driver, "habanalabs") && request == 0xc0186440) {
        struct { char *reply; uint32_t size, operation; } *info = argument;
        uint64_t size = strtoull(values, NULL, 10), reply[16] = {0}, length = 8;
        switch (info->operation) {
        case 0: reply[0] = 1ull << 40, reply[1] = 1ull << 41, reply[2] = size, length = sizeof reply; break;
        case 2: reply[0] = load.bytes < size ? size - load.bytes : 0, length = 16; break;
        case 6: reply[0] = load.percent; break;
        case 17: reply[0] = load.milliwatts; break;
        case 18: reply[0] = 3, reply[1] = 1500, reply[2] = load.processes > 0, length = 24; break;
        default: return fail(EINVAL);
        }
        memcpy(info->reply, reply, info->size < length ? info->size : length);
    } else if (!strcmp(driver, "neuron") && request == 0x80084e6a) {
        struct { uint32_t index, domain, bus; uint8_t slot, function; } *bdf = argument;
        if (bdf->index) return fail(EINVAL);
        bdf->domain = bdf->slot = bdf->function = 0;
        sscanf(values, "%u %u %hhu %hhu", &bdf->bus, &bdf->domain, &bdf->slot, &bdf->function);
    } else if (!strcmp(driver, "neuron")) {
        int code = answer_scrub(strrchr(path, '/') + 1, load.bytes, request, argument);
        if (code) return fail(code);
    } else if (!strcmp(driver, "nvidia") && request == 0xc020462b) {
        struct { uint32_t root, parent, made, class; void *parameters; uint32_t size, status; } *allocation = argument;
        allocation->made = 0xc1d00001, allocation->status = allocation->class == 0x41 ? 0 : 0x22;
    } else if (!strcmp(driver, "nvidia") && request == 0xc020462a) {
        struct { uint32_t client, object, command, flags; uint32_t *reply; uint32_t size, status; } *control = argument;
        int is_valid = control->client == 0xc1d00001 && control->object == control->client && control->command == 0x136 && control->size == 4;
        control->status = is_valid ? 0 : 0x1f;
        if (is_valid) *control->reply = atoi(values);
    } else {
        return fail(ENOTTY);
    }
    return 0;
}

int ioctl(int file, unsigned long request, ...) {
    va_list arguments;
    va_start(arguments, request);
    void *argument = va_arg(arguments, void *);
    va_end(arguments);
    char link[32], path[PATH_MAX] = "", text[256] = "", *values;
    snprintf(link, sizeof link, "/proc/self/fd/%d", file);
    if (readlink(link, path, sizeof path - 1) < 0 || strncmp(path, answers, strlen(answers)))
        return syscall(SYS_ioctl, file, request, argument);
    if (pread(file, text, sizeof text - 1, 0) < 0 || !(values = strchr(text, ' '))) return fail(ENOTTY);
    *values++ = 0;
    return answer(path, text, values, request, argument);
}
