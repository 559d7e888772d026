/* Stands in for nvidia-smi: loads NVML by its soname, and lists the GPU nodes that it can see. It
 * also knows `compute-policy -i UUID --set-timeslice N`, `-i UUID -c MODE` and `--gpu-reset -i BUS_ID,...`. */
#include <dlfcn.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static int set_time_slice(void *nvml, int count, char **words) {
    if (count != 6 || strcmp(words[2], "-i") || strcmp(words[4], "--set-timeslice")) return puts("Invalid combination of input arguments."), 2;
    int (*start)(void) = dlsym(nvml, "nvmlInit_v2"), (*set)(const char *, unsigned) = dlsym(nvml, "simSetTimeSlice");
    int code = start();
    if (!code) code = set(words[3], atoi(words[5]));
    if (code) printf("Failed to set timeslice for GPU %s: error %d\n", words[3], code);
    return code;
}

static int set_compute_mode(void *nvml, const char *uuid, const char *name) {
    static const char *names[] = {"DEFAULT", "EXCLUSIVE_THREAD", "PROHIBITED", "EXCLUSIVE_PROCESS"};
    unsigned mode = 0;
    while (mode < 4 && strcmp(name, names[mode])) mode++;
    int (*start)(void) = dlsym(nvml, "nvmlInit_v2"), (*set)(const char *, unsigned) = dlsym(nvml, "simSetComputeMode");
    int code = start();
    if (!code) code = set(uuid, mode);
    if (code) printf("Unable to set the compute mode for GPU %s: error %d\n", uuid, code);
    return code;
}

/* It opens no GPU itself. */
static int reset(void *nvml, char *bus_ids) {
    int (*start)(unsigned) = dlsym(nvml, "nvmlInitWithFlags"), (*reset_one)(const char *) = dlsym(nvml, "simReset");
    int code = start(2);
    for (char *rest, *bus_id = strtok_r(bus_ids, ",", &rest); bus_id && !code; bus_id = strtok_r(NULL, ",", &rest))
        code = reset_one(bus_id);
    if (code) printf("The following GPUs could not be reset: error %d\n", code);
    return code ? 255 : 0;
}

int main(int count, char **words) {
    void *nvml = dlopen("libnvidia-ml.so.1", RTLD_NOW);
    int (*get_version)(char *, unsigned) = nvml ? dlsym(nvml, "nvmlSystemGetDriverVersion") : NULL;
    char version[80];
    glob_t nodes = {0};
    if (!get_version || get_version(version, sizeof version)) {
        fprintf(stderr, "nvidia-smi: cannot load libnvidia-ml.so.1\n");
        return 12;
    }
    if (count > 1 && !strcmp(words[1], "compute-policy")) return set_time_slice(nvml, count, words);
    if (count == 5 && !strcmp(words[1], "-i") && !strcmp(words[3], "-c")) return set_compute_mode(nvml, words[2], words[4]);
    if (count == 4 && !strcmp(words[1], "--gpu-reset") && !strcmp(words[2], "-i")) return reset(nvml, words[3]);
    printf("Simulated NVIDIA driver %s\n", version);
    glob("/dev/nvidia[0-9]*", 0, NULL, &nodes);
    for (size_t i = 0; i < nodes.gl_pathc; i++) printf("GPU %zu: %s\n", i, nodes.gl_pathv[i]);
    return 0;
}
