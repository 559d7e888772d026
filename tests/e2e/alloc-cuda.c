/* `alloc-cuda MIB [hold]` allocates this much on the first GPU, as a CUDA program does. It prints
 * CUDA's answer and the GPU's total MiB. With `hold`, it then keeps the memory until it is killed. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define CALL(name, ...) ((int (*)())dlsym(cuda, #name))(__VA_ARGS__)

int main(int count, char **words) {
    void *cuda = dlopen("libcuda.so.1", RTLD_NOW), *context;
    if (!cuda || count < 2) return puts(cuda ? "usage: alloc-cuda MIB [hold]" : dlerror()), 1;
    size_t available, total = 0, size = strtoull(words[1], NULL, 10) << 20;
    uint64_t address;
    int code = CALL(cuInit, 0);
    if (!code) code = CALL(cuDevicePrimaryCtxRetain, &context, 0);
    if (!code) code = CALL(cuCtxSetCurrent, context);
    if (!code) code = CALL(cuMemGetInfo_v2, &available, &total);
    if (!code) code = CALL(cuMemAlloc_v2, &address, size);
    const char *answer = "CUDA_SUCCESS";
    if (code) CALL(cuGetErrorName, code, &answer);
    printf("%s of %zu\n", answer, total >> 20), fflush(stdout);
    if (!code && count > 2) pause();
    return 0;
}
