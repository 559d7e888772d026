/* Prints every cgroup on which the stand-in driver has a limit for the first GPU, and its MiB. */
#define _GNU_SOURCE
#include <ftw.h>

#include "../../../sim/standin/cgroup_memory.h"

static int print_limit(const char *path, const struct stat *status, int kind, struct FTW *place) {
    unsigned long long limit = kind == FTW_D ? read_limit(path, 0) : NO_LIMIT;
    if (limit != NO_LIMIT) printf("%s %llu\n", path, limit >> 20);
    return 0;
}

int main(void) { return nftw("/sys/fs/cgroup", print_limit, 16, FTW_PHYS) != 0; }
