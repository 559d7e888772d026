/* Stands in for ROCm's and Level Zero's libraries. Each lists a GPU at BUS for every render node in
 * the container, and Level Zero lists it twice, as it does a GPU of two tiles. */
#include <glob.h>
#include <stdint.h>

static uint32_t gpus(void) {
    glob_t nodes = {0};
    glob("/dev/dri/renderD*", 0, 0, &nodes);
    return nodes.gl_pathc;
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
