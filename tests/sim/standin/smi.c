/* Stands in for nvidia-smi: loads NVML by its soname, and lists the GPU nodes that it can see. */
#include <dlfcn.h>
#include <glob.h>
#include <stdio.h>

int main(void) {
    void *nvml = dlopen("libnvidia-ml.so.1", RTLD_NOW);
    int (*get_version)(char *, unsigned) = nvml ? dlsym(nvml, "nvmlSystemGetDriverVersion") : NULL;
    char version[80];
    glob_t nodes = {0};
    if (!get_version || get_version(version, sizeof version)) {
        fprintf(stderr, "nvidia-smi: cannot load libnvidia-ml.so.1\n");
        return 12;
    }
    printf("Simulated NVIDIA driver %s\n", version);
    glob("/dev/nvidia[0-9]*", 0, NULL, &nodes);
    for (size_t i = 0; i < nodes.gl_pathc; i++) printf("GPU %zu: %s\n", i, nodes.gl_pathv[i]);
    return 0;
}
