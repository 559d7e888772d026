/* Takes a device through VFIO as a hypervisor does: `open-group GROUP_NODE ADDRESS`. Prints its PCI IDs. */
#include <fcntl.h>
#include <linux/vfio.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#define CHECKED(call) ({ long result = (call); if (result < 0) perror(#call), exit(1); result; })

int main(int count, char **words) {
    if (count != 3) return 2;
    int container = CHECKED(open("/dev/vfio/vfio", O_RDWR)), group = CHECKED(open(words[1], O_RDWR));
    struct vfio_group_status status = {.argsz = sizeof status};
    CHECKED(ioctl(group, VFIO_GROUP_GET_STATUS, &status));
    if (!(status.flags & VFIO_GROUP_FLAGS_VIABLE)) return puts("the group is not viable"), 1;
    CHECKED(ioctl(group, VFIO_GROUP_SET_CONTAINER, &container));
    CHECKED(ioctl(container, VFIO_SET_IOMMU, VFIO_TYPE1v2_IOMMU));
    void *page = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    struct vfio_iommu_type1_dma_map map = {sizeof map, VFIO_DMA_MAP_FLAG_READ | VFIO_DMA_MAP_FLAG_WRITE, (uintptr_t)page, 0, 4096};
    CHECKED(ioctl(container, VFIO_IOMMU_MAP_DMA, &map));
    int device = CHECKED(ioctl(group, VFIO_GROUP_GET_DEVICE_FD, words[2]));
    struct vfio_region_info config = {.argsz = sizeof config, .index = VFIO_PCI_CONFIG_REGION_INDEX};
    CHECKED(ioctl(device, VFIO_DEVICE_GET_REGION_INFO, &config));
    uint16_t ids[2];
    CHECKED(pread(device, ids, sizeof ids, config.offset));
    return printf("%04x:%04x\n", ids[0], ids[1]) < 0;
}
