/* Loads libcuda as a CUDA program does, and prints which file that was. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>

int main(void) {
    void *cuda = dlopen("libcuda.so.1", RTLD_NOW);
    struct link_map *loaded;
    if (!cuda || dlinfo(cuda, RTLD_DI_LINKMAP, &loaded)) return puts(dlerror()), 1;
    return puts(realpath(loaded->l_name, NULL)) < 0;
}
