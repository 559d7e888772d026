/* The driver's account of a GPU's memory for each cgroup, which NVML and libcuda share.
 *
 * A limit is an extended attribute of the cgroup's directory. So it ends with the cgroup, and a
 * container can read it but not change it. An allocation is a read lock on as many bytes of the
 * cgroup's `cgroup.events`, in a range that belongs to the GPU. So it ends with its process.
 */
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/xattr.h>
#include <unistd.h>

#define NO_LIMIT ULLONG_MAX
#define RANGE_OF_A_GPU ((off_t)1 << 48)

static inline char *limit_attribute(char name[32], unsigned gpu_minor) {
    return snprintf(name, 32, "user.gpu-limit.%u", gpu_minor), name;
}

static inline unsigned long long read_limit(const char *cgroup, unsigned gpu_minor) {
    char name[32], value[32] = "";
    return getxattr(cgroup, limit_attribute(name, gpu_minor), value, sizeof value - 1) > 0 ? strtoull(value, NULL, 10) : NO_LIMIT;
}

static inline int open_account(const char *cgroup) {
    char path[PATH_MAX + 16];
    snprintf(path, sizeof path, "%s/cgroup.events", cgroup);
    return open(path, O_RDONLY | O_CLOEXEC);
}

/* The number of locked bytes from `start` to `end`. `top` is raised to the end of the last lock. */
static inline off_t locked_bytes(int account, off_t start, off_t end, off_t *top) {
    struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET, .l_start = start, .l_len = end - start};
    if (start >= end || fcntl(account, F_OFD_GETLK, &lock) || lock.l_type == F_UNLCK) return 0;
    off_t from = lock.l_start > start ? lock.l_start : start, to = lock.l_start + lock.l_len < end ? lock.l_start + lock.l_len : end;
    if (to > *top) *top = to;
    return to - from + locked_bytes(account, start, from, top) + locked_bytes(account, to, end, top);
}

/* How much the cgroup has of the GPU. `top` gets the place of the next allocation. */
static inline unsigned long long read_use(const char *cgroup, unsigned gpu_minor, off_t *top) {
    int account = open_account(cgroup);
    *top = gpu_minor * RANGE_OF_A_GPU;
    if (account < 0) return 0;
    off_t used = locked_bytes(account, *top, *top + RANGE_OF_A_GPU, top);
    return close(account), used;
}
