/* The part of the preloaded library that does what the kernel does when these sysfs files are written:
 *
 *   current_compute_partition  amdgpu replaces the GPU's KFD nodes, unless it is busy or the memory mode forbids it
 *   sriov_numvfs               the files under `.polydra-sim/sriov/ADDRESS/COUNT` join the host, or leave it
 *   sriov_admin/...            the value is kept, until the virtual functions are disabled
 *   bind, unbind, driver_override  a PCI function changes its driver, as pci_drivers.h describes
 *   hard_reset                 habanalabs counts a reset, and the card is operational
 *   reset                      the Neuron chip is ready
 *   run_cleaner_shader         the value is added to the file
 *
 * In `.polydra-sim`, `sysfs-journal` gets a line for each write that succeeds, `sysfs-refusal` may hold
 * `FILE VALUE ERRNO` for one that must fail, and `nvml-kill` counts these writes as it counts NVML's changes,
 * including those of its process's children.
 */
#include <ftw.h>
#include <signal.h>
#include <strings.h>
#include <sys/file.h>
#include <sys/stat.h>

#define FORMATTED __attribute__((format(printf, 2, 3)))
#define NODES "%s/sys/class/kfd/kfd/topology/nodes"
enum { TEXT = 4096 };

static char *format_path(char path[PATH_MAX], const char *format, va_list arguments) {
    if (vsnprintf(path, PATH_MAX, format, arguments) >= PATH_MAX) abort();
    return path;
}

FORMATTED static char *path_of(char path[PATH_MAX], const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    format_path(path, format, arguments);
    va_end(arguments);
    return path;
}

/* The text of a file, which is empty if there is none. */
FORMATTED static char *get(char text[TEXT], const char *format, ...) {
    char path[PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    int file = open_directly(format_path(path, format, arguments), O_RDONLY | O_CLOEXEC, 0);
    va_end(arguments);
    ssize_t length = file < 0 ? 0 : read(file, text, TEXT - 1);
    text[length < 0 ? 0 : length] = 0;
    if (file >= 0) close(file);
    return text;
}

/* Replaces a file with one line, by a rename, so that no reader sees half of it. */
FORMATTED static void put(const char *line, const char *format, ...) {
    char path[PATH_MAX], fresh[PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    format_path(path, format, arguments);
    va_end(arguments);
    int file = open_directly(path_of(fresh, "%s/stored", state), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0644);
    dprintf(file, "%s\n", line);
    close(file);
    rename(fresh, path);
}

/* The number after `KEY ` at the start of a line. */
static unsigned long long property(const char *text, const char *key) {
    size_t length = strlen(key);
    for (const char *line = text; line; line = strchr(line, '\n'), line += !!line)
        if (!strncmp(line, key, length) && line[length] == ' ') return strtoull(line + length, NULL, 10);
    return 0;
}

static void set_property(char text[TEXT], const char *key, unsigned long long value) {
    char old[TEXT], *rest;
    strcpy(old, text);
    size_t length = strlen(key), end = 0;
    for (char *line = strtok_r(old, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest)) {
        int is_it = !strncmp(line, key, length) && line[length] == ' ';
        end += is_it ? sprintf(text + end, "%s %llu\n", key, value) : sprintf(text + end, "%s\n", line);
    }
    text[end - !!end] = 0;
}

static int remove_entry(const char *path, const struct stat *file, int kind, struct FTW *place) {
    (void)file, (void)kind, (void)place;
    return remove(path);
}

/* Linux 6.17 and AMD's driver 6.16 look only for processes that may open this GPU. Older ones refuse for any. */
static int is_kfd_busy(const unsigned *gpu_ids, unsigned count) {
    char text[TEXT], path[PATH_MAX], dir[PATH_MAX];
    unsigned major = 0, minor = 0, least = 616;
    if (!*get(text, "%s/sys/module/amdgpu/version", root)) get(text, "%s/proc/sys/kernel/osrelease", root), least = 617;
    sscanf(text, "%u.%u", &major, &minor);
    int is_busy = 0;
    DIR *processes = opendir(path_of(dir, "%s/sys/class/kfd/kfd/proc", root));
    for (struct dirent *process; processes && (process = readdir(processes));) {
        if (process->d_name[0] == '.') continue;
        is_busy |= major * 100 + minor < least;
        for (unsigned index = 0; index < count; index++)
            is_busy |= !access(path_of(path, "%s/%s/vram_%u", dir, process->d_name, gpu_ids[index]), F_OK);
    }
    if (processes) closedir(processes);
    return is_busy;
}

/* The GPU has eight dies. KFD drops its nodes, closes the gap in their numbers, and adds the new ones last. */
static int switch_mode(const char *dir, const char *value) {
    static const char *const names[] = {"SPX", "DPX", "QPX", "CPX"};
    char text[TEXT], first[TEXT] = "", bank[TEXT] = "", path[PATH_MAX], other[PATH_MAX];
    unsigned mode = 0, bus = 0, memory = 1, gpu_ids[8], old = 0, total = 0, kept = 0;
    while (mode < 4 && strncasecmp(value, names[mode], 3)) mode++;
    if (mode == 4) return EINVAL;
    if (!strncmp(get(text, "%s/current_compute_partition", dir), names[mode], 3)) return 0;
    sscanf(get(text, "%s/current_memory_partition", dir), "NPS%u", &memory);
    if (memory != 1 && (mode == 0 || memory != (mode == 1 ? 2 : 4))) return EINVAL;

    sscanf(strrchr(dir, '/'), "/%*x:%x", &bus);
    for (; *get(text, NODES "/%u/properties", root, total); total++) {
        if (property(text, "location_id") >> 8 != bus || !property(text, "simd_count") || old == 8) continue;
        if (!old) strcpy(first, text), get(bank, NODES "/%u/mem_banks/0/properties", root, total);
        gpu_ids[old++] = atoi(get(text, NODES "/%u/gpu_id", root, total));
    }
    if (!old) return EIO;
    if (is_kfd_busy(gpu_ids, old)) return EBUSY;

    for (unsigned node = 0; node < total; node++) {
        get(text, NODES "/%u/properties", root, node), path_of(path, NODES "/%u", root, node);
        if (property(text, "location_id") >> 8 == bus && property(text, "simd_count")) nftw(path, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
        else rename(path, path_of(other, NODES "/%u", root, kept++));
    }
    unsigned count = 1 << mode, render = property(first, "drm_render_minor");
    set_property(first, "simd_count", property(first, "simd_count") * old / count);
    set_property(first, "num_xcc", 8 / count);
    set_property(bank, "size_in_bytes", property(bank, "size_in_bytes") * old / count);
    for (unsigned index = 0; index < count; index++) {
        mkdir(path_of(path, NODES "/%u", root, kept + index), 0755);
        mkdir(path_of(other, "%s/mem_banks", path), 0755);
        mkdir(path_of(other, "%s/mem_banks/0", path), 0755);
        set_property(first, "location_id", bus << 8 | index);
        set_property(first, "drm_render_minor", render + index);
        sprintf(text, "%u", 50000 + bus * 16 + count + index);
        put(text, "%s/gpu_id", path);
        put("ip discovery", "%s/name", path);
        put(bank, "%s/mem_banks/0/properties", path);
        put(first, "%s/properties", path);
    }
    put(names[mode], "%s/current_compute_partition", dir);
    return 0;
}

/* The length of the path of the directory whose files are joining or leaving the host. */
static size_t overlay_length;

static int join_host(const char *path, const struct stat *file, int kind, struct FTW *place) {
    char target[PATH_MAX];
    (void)file, (void)place;
    path_of(target, "%s%s", root, path + overlay_length);
    return (kind == FTW_D ? mkdir(target, 0755) : link(path, target)) && errno != EEXIST;
}

static int leave_host(const char *path, const struct stat *file, int kind, struct FTW *place) {
    char target[PATH_MAX];
    (void)file, (void)kind, (void)place;
    remove(path_of(target, "%s%s", root, path + overlay_length));
    return 0;
}

static int set_vf_count(const char *dir, const char *value) {
    char text[TEXT], overlay[PATH_MAX];
    int count = atoi(value), old = atoi(get(text, "%s/sriov_numvfs", dir));
    if (count > atoi(get(text, "%s/sriov_totalvfs", dir))) return ERANGE;
    if (count == old) return 0;
    if (count && old) return EBUSY;
    overlay_length = strlen(path_of(overlay, "%s/sriov%s/%d", state, strrchr(dir, '/'), count + old));
    /* This is also the kernel's answer for a driver that cannot enable any. */
    if (access(overlay, F_OK)) return ENOENT;
    if (count ? nftw(overlay, join_host, 8, FTW_PHYS) : nftw(overlay, leave_host, 8, FTW_DEPTH | FTW_PHYS)) return EIO;
    for (int number = 1; number <= old; number++) {
        put("0", "%s/sriov_admin/vf%d/profile/exec_quantum_ms", dir, number);
        put("0", "%s/sriov_admin/vf%d/profile/preempt_timeout_us", dir, number);
    }
    put(value, "%s/sriov_numvfs", dir);
    return 0;
}

static void reset_card(const char *dir) {
    char text[TEXT];
    sprintf(text, "%d", atoi(get(text, "%s/hard_reset_cnt", dir)) + 1);
    put(text, "%s/hard_reset_cnt", dir);
    put("Operational", "%s/status", dir);
}

#include "pci_drivers.h"

/* Each change runs whole, under a lock that all processes share. */
struct change { int lock, to_kill; };

static struct change begin_change(void) {
    char text[TEXT], when[8] = "";
    int lock = open_directly(state, O_RDONLY | O_CLOEXEC, 0), process = 0, calls = 0;
    flock(lock, LOCK_EX);
    sscanf(get(text, "%s/nvml-kill", state), "%d %d %7s", &process, &calls, when);
    int is_armed = (process == getpid() || process == getppid()) && calls > 0;
    if (is_armed) sprintf(text, "%d %d %s", process, --calls, when), put(text, "%s/nvml-kill", state);
    if (is_armed && !calls && !strcmp(when, "before")) kill(process, SIGKILL), raise(SIGKILL);
    return (struct change){lock, is_armed && !calls ? process : 0};
}

/* The error number that `sysfs-refusal` has for this change, or 0. */
static int refusal_of(const char *name, const char *value) {
    char text[TEXT], refused_name[64], refused_value[16];
    int code = 0;
    sscanf(get(text, "%s/sysfs-refusal", state), "%63s %15s %d", refused_name, refused_value, &code);
    return code && !strcmp(refused_name, name) && !strcmp(refused_value, value) ? code : 0;
}

static int append(const char *path, const char *first, const char *second) {
    int file = open_directly(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0644);
    if (file < 0) return errno;
    dprintf(file, "%s%s%s\n", first, *second ? " " : "", second);
    return close(file);
}

static int end_change(struct change change, int code, const char *name, const char *value) {
    char path[PATH_MAX];
    if (!code) append(path_of(path, "%s/sysfs-journal", state), name, value);
    if (change.to_kill) kill(change.to_kill, SIGKILL);
    close(change.lock);
    return code;
}

/* Returns the error number. */
static int store(const char *path, const char *value) {
    char dir[PATH_MAX], *name = strrchr(strcpy(dir, path), '/');
    *name++ = 0;
    if (!strcmp(name, "unbind")) await_closed(value);
    struct change change = begin_change();
    int code = refusal_of(name, value);
    if (!code) {
        if (!strcmp(name, "current_compute_partition")) code = switch_mode(dir, value);
        else if (!strcmp(name, "sriov_numvfs")) code = set_vf_count(dir, value);
        else if (!strcmp(name, "run_cleaner_shader")) code = append(path, value, "");
        else if (!strcmp(name, "hard_reset")) reset_card(dir);
        else if (!strcmp(name, "bind")) code = bind_function(strrchr(dir, '/') + 1, value);
        else if (!strcmp(name, "unbind")) code = unbind_function(strrchr(dir, '/') + 1, value);
        else if (!strcmp(name, "driver_override")) put(*value ? value : "(null)", "%s", path);
        else put(value, "%s", path);
    }
    return end_change(change, code, name, value);
}

/* The file that this thread has last opened in order to write to it, if it is one of those above. */
static __thread struct { int file; ino_t inode; char *path; } pending;

static void note_store(const char *path, int flags, int file) {
    struct stat opened;
    if (file < 0 || (flags & O_ACCMODE) != O_WRONLY || (flags & O_CREAT) || fstat(file, &opened)) return;
    if (!strstr(path, "/current_compute_partition") && !strstr(path, "/sriov_") && !strstr(path, "/run_cleaner_shader") &&
        !strstr(path, "/sys/bus/pci/drivers/") && !strstr(path, "/driver_override") && !strstr(path, "/hard_reset") && !strstr(path, "/reset"))
        return;
    free(pending.path);
    pending.file = file, pending.inode = opened.st_ino, pending.path = realpath(path, NULL);
}

ssize_t write(int file, const void *data, size_t size) {
    struct stat opened;
    if (!pending.path || file != pending.file || fstat(file, &opened) || opened.st_ino != pending.inode || strncmp(pending.path, root, strlen(root)))
        return syscall(SYS_write, file, data, size);
    char value[32] = "";
    memcpy(value, data, size < sizeof value ? size : sizeof value - 1);
    value[strcspn(value, "\n")] = 0;
    int code = store(pending.path, value);
    /* Any other file has been replaced by now, and the next file to be made may get its inode. */
    if (!strstr(pending.path, "/run_cleaner_shader")) free(pending.path), pending.path = NULL;
    return code ? (errno = code, -1) : (ssize_t)size;
}
