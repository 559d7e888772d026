/* Loads libcuda as a CUDA program does, and prints which file that was. */
#include <dlfcn.h>
#include <stdio.h>

int main(void) {
    void *cuda = dlopen("libcuda.so.1", RTLD_NOW);
    const char *(*path)(void) = cuda ? dlsym(cuda, "standin_path") : NULL;
    puts(path ? path() : dlerror());
    return !path;
}
