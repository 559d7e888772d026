#define _GNU_SOURCE
#include <dlfcn.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

/* The real path of this library. */
static const char *own_path(void) {
    static char path[PATH_MAX];
    Dl_info info;
    if (!path[0] && (!dladdr((void *)own_path, &info) || !realpath(info.dli_fname, path))) abort();
    return path;
}
