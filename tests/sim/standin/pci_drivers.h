/* The part of sysfs_stores.h that moves a PCI function between drivers. In `.polydra-sim`:
 *
 *   users/ADDRESS  whoever has the function open holds a shared lock on this file, and an unbind waits for that
 *   vfio/GROUP     the node that joins /dev/vfio while a function of that IOMMU group is bound to VFIO
 */
#define FUNCTION "%s/sys/bus/pci/devices/%s"

/* The last part of the target of one of a function's links, which is empty if there is no such link. */
static char *link_name(char name[PATH_MAX], const char *address, const char *link) {
    char path[PATH_MAX], target[PATH_MAX] = "";
    if (readlink(path_of(path, FUNCTION "/%s", root, address, link), target, sizeof target - 1) < 0) return strcpy(name, "");
    return strcpy(name, strrchr(target, '/') + 1);
}

static void await_closed(const char *address) {
    char path[PATH_MAX];
    int users = open_directly(path_of(path, "%s/users/%s", state, address), O_RDONLY | O_CLOEXEC, 0);
    if (users >= 0) flock(users, LOCK_EX), close(users);
}

/* Makes a function's `uevent` and its group's node agree with the functions' links to their drivers. */
static void follow_driver(const char *address) {
    char text[TEXT], line[TEXT + PATH_MAX + 16], driver[PATH_MAX], group[PATH_MAX], path[PATH_MAX], node[PATH_MAX];
    char *rest = strstr(get(text, FUNCTION "/uevent", root, address), "PCI_CLASS");
    rest[strlen(rest) - 1] = 0;
    if (*link_name(driver, address, "driver")) sprintf(line, "DRIVER=%s\n%s", driver, rest);
    put(*driver ? line : rest, FUNCTION "/uevent", root, address);

    int is_on_vfio = 0;
    DIR *members = opendir(path_of(path, FUNCTION "/iommu_group/devices", root, address));
    for (struct dirent *member; members && (member = readdir(members));) is_on_vfio |= !!strstr(link_name(driver, member->d_name, "driver"), "vfio");
    if (members) closedir(members);
    path_of(node, "%s/dev/vfio/%s", root, link_name(group, address, "iommu_group"));
    if (!is_on_vfio) unlink(node);
    else if (link(path_of(path, "%s/vfio/%s", state, group), node) && errno != EEXIST) abort();
}

static int unbind_function(const char *driver, const char *address) {
    char path[PATH_MAX];
    if (strcmp(link_name(path, address, "driver"), driver)) return ENODEV;
    unlink(path_of(path, FUNCTION "/driver", root, address));
    unlink(path_of(path, "%s/sys/bus/pci/drivers/%s/%s", root, driver, address));
    return follow_driver(address), 0;
}

/* An override admits only the driver that it names, and a VFIO driver takes no function without one. */
static int bind_function(const char *driver, const char *address) {
    char text[TEXT], path[PATH_MAX], target[PATH_MAX];
    if (*link_name(path, address, "driver")) return EBUSY;
    get(text, FUNCTION "/driver_override", root, address);
    text[strcspn(text, "\n")] = 0;
    if (strcmp(text, "(null)") ? strcmp(text, driver) : !!strstr(driver, "vfio")) return ENODEV;
    if (symlink(path_of(target, "../../../../bus/pci/drivers/%s", driver), path_of(path, FUNCTION "/driver", root, address)) ||
        symlink(path_of(target, "../../devices/%s", address), path_of(path, "%s/sys/bus/pci/drivers/%s/%s", root, driver, address)))
        return errno;
    return follow_driver(address), 0;
}
