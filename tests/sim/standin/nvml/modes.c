/* Each GPU's MIG profiles and instances, in files that outlive the process. */
#include "nvml.h"

int find_profile(const Gpu *gpu, int by_index, unsigned number, Profile *it) {
    FILE *file = open_file("r", ".polydra-sim/nvml/%s/profiles", gpu->dir);
    int is_found = 0;
    while (file && !is_found &&
           8 == fscanf(file, "%u %u %u %u %u %u %u %31s", &it->index, &it->id, &it->compute_slices, &it->count, &it->memory_mib, &it->size, &it->starts, it->name))
        is_found = (by_index ? it->index : it->id) == number;
    if (file) fclose(file);
    return is_found;
}

int has_mig(const Gpu *gpu) { return find_profile(gpu, 1, 0, &(Profile){0}); }

Modes read_modes(const Gpu *gpu) {
    Modes modes = {0};
    FILE *file = open_file("r", ".polydra-sim/nvml/%s/modes", gpu->dir);
    if (!file) return modes;
    if (3 != fscanf(file, "%u %u %u", &modes.mig, &modes.pending_mig, &modes.time_slice)) abort();
    for (Instance *it = modes.instances; modes.count < MAX_INSTANCES; it++, modes.count++) {
        if (4 != fscanf(file, "%u %u %u %u", &it->id, &it->profile, &it->start, &it->memory_mib)) break;
        for (int id = 0; id < MAX_INSTANCES; id++)
            if (1 != fscanf(file, "%u", &it->compute[id])) abort();
    }
    fclose(file);
    return modes;
}

/* By rename, so that a reader needs no lock. */
int write_modes(const Gpu *gpu, const Modes *modes) {
    char new[PATH_MAX], path[PATH_MAX];
    FILE *file = fopen(host_path(new, ".polydra-sim/nvml/%s/modes.new", gpu->dir), "w");
    if (!file) return NO_PERMISSION;
    fprintf(file, "%u %u %u\n", modes->mig, modes->pending_mig, modes->time_slice);
    for (const Instance *it = modes->instances; it < modes->instances + modes->count; it++) {
        fprintf(file, "%u %u %u %u", it->id, it->profile, it->start, it->memory_mib);
        for (int id = 0; id < MAX_INSTANCES; id++) fprintf(file, " %u", it->compute[id]);
        fputc('\n', file);
    }
    return fclose(file) || rename(new, host_path(path, ".polydra-sim/nvml/%s/modes", gpu->dir)) ? NO_PERMISSION : SUCCESS;
}

Instance *find_instance(Modes *modes, unsigned id) {
    for (Instance *it = modes->instances; it < modes->instances + modes->count; it++)
        if (it->id == id) return it;
    return NULL;
}

/* 0 for a profile that these GPUs lack. */
unsigned compute_slices(unsigned compute_profile) {
    static const unsigned slices[] = {1, 2, 3, 4, 7};
    return compute_profile < sizeof slices / sizeof *slices ? slices[compute_profile] : 0;
}
