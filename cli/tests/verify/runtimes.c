/* Stands in for ROCm's and Level Zero's libraries. Each lists a GPU at BUS for every render node in
 * the container, and Level Zero lists it twice, as it does a GPU of two tiles. Outside a container,
 * the variable ONE_GPU stands for the node. */
#include <glob.h>
#include <stdint.h>
#include <stdlib.h>

static uint32_t gpus(void) {
    glob_t nodes = {0};
    glob("/dev/dri/renderD*", 0, 0, &nodes);
    return getenv("ONE_GPU") ? 1 : nodes.gl_pathc;
}

int hsa_init(void) { return 0; }

/* Agent 0 is the processor. */
int hsa_iterate_agents(int (*visit)(uint64_t agent, void *data), void *data) {
    for (uint64_t agent = 0; agent <= gpus(); agent++) visit(agent, data);
    return 0;
}

int hsa_agent_get_info(uint64_t agent, int attribute, uint32_t *value) {
    switch (attribute) {
    case 17: return *value = agent > 0, 0;
    case 0xA006: return *value = BUS << 8 | FUNCTION, 0;
    case 0xA00F: return *value = 0, 0;
    }
    return 0x1001;
}

int zeInit(uint32_t flags) { return flags == 1 && gpus() ? 0 : 0x78000001; }
int zeDriverGet(uint32_t *count, void **drivers) { return *count = 1, 0; }
int zeDeviceGet(void *driver, uint32_t *count, void **devices) { return *count = 2 * gpus(), 0; }

int zeDevicePciGetPropertiesExt(void *device, struct { int type; void *next; uint32_t domain, bus, device, function; } *pci) {
    pci->domain = 0, pci->bus = BUS, pci->device = 2, pci->function = FUNCTION;
    return pci->type == 0x10008 ? 0 : 0x78000004;
}

/* Both give a process 1 GiB. Only a GPU's second pool can be allocated from. */
static uint64_t taken;
static int has_room(uint64_t size) { return taken + size <= 1 << 30 && (taken += size); }

int hsa_status_string(int status, const char **text) { return *text = "an error", 0; }

int hsa_amd_agent_iterate_memory_pools(uint64_t agent, int (*visit)(uint64_t pool, void *data), void *data) {
    return visit(10 * agent, data), visit(10 * agent + 1, data), 0;
}

int hsa_amd_memory_pool_get_info(uint64_t pool, int attribute, void *value) {
    switch (attribute) {
    case 0: return *(uint32_t *)value = pool % 10 ? 0 : 3, 0;
    case 5: return *(_Bool *)value = pool % 10, 0;
    }
    return 0x1001;
}

int hsa_amd_memory_pool_allocate(uint64_t pool, uint64_t size, uint32_t flags, void **memory) {
    return pool != 11 ? 0x1003 : has_room(size) ? 0 : 0x1008;
}

int zeContextCreate(void *driver, int *type, void **context) { return *context = &taken, *type == 0xd ? 0 : 0x78000004; }

int zeMemAllocDevice(void *context, int *type, uint64_t size, uint64_t alignment, void *device, void **memory) {
    return *memory = &taken, context == &taken && *type == 0x15 ? 0 : 0x78000004;
}

int zeContextMakeMemoryResident(void *context, void *device, void *memory, uint64_t size) {
    return memory != &taken ? 0x78000004 : has_room(size) ? 0 : 0x70000003;
}
