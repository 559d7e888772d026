/* The part of the preloaded library that answers the ioctls with which a Neuron chip is cleared.
 *
 * They are changes as those of sysfs_stores.h are, with lines such as `neuron0-reset 3` for a map of
 * cores, and `neuron0-scrub-start 1` and `neuron0-scrub-wait 1` for an HBM.
 */

/* The driver knows a reset and a scrub by the process that began it. */
static __thread uint32_t awaited_reset, scrubs_begun;

static uint32_t hbm_count(const char *chip) {
    char path[PATH_MAX];
    const char *format = "%s/sys/devices/virtual/neuron_device/%s/neuron_core%d";
    /* Inferentia has four cores, and no scrub. */
    return !access(path_of(path, format, root, chip, 7), F_OK) ? 4 : access(path_of(path, format, root, chip, 3), F_OK) ? 2 : 0;
}

static int change_chip(const char *chip, const char *step, uint32_t number) {
    char name[PATH_MAX], value[16];
    path_of(name, "%s-%s", chip, step);
    sprintf(value, "%x", number);
    struct change change = begin_change();
    return end_change(change, refusal_of(name, value), name, value);
}

/* Returns the error number. A process has `used_bytes` on the chip. */
static int answer_scrub(const char *chip, uint64_t used_bytes, uint32_t request, void *argument) {
    uint32_t *words = argument;
    struct {
        uint16_t flags;
        uint32_t capacity, count;
        struct { int32_t id; uint8_t locked_cores, models[4][32]; size_t host_bytes, device_bytes; } entries[];
    } *processes = argument;
    switch (request) {
    case 0x80084e07:
        /* The caller has the chip open, so it is listed too. */
        for (processes->count = 0; processes->count < (used_bytes ? 2 : 1) && processes->count < processes->capacity; processes->count++) {
            processes->entries[processes->count].id = processes->count ? 4242 : getpid();
            processes->entries[processes->count].device_bytes = processes->count && processes->flags & 2 ? used_bytes : 0;
        }
        return 0;
    case 0x80084e67:
        /* A reset that fails shows only in the wait for it. */
        words[1] = getpid();
        awaited_reset = change_chip(chip, "reset", words[0]) ? 0 : words[1];
        return 0;
    case 0x80084e68:
        words[1] = !awaited_reset || awaited_reset != words[0];
        awaited_reset = 0;
        return 0;
    case 0xc0104e76:
        if (words[1] >= hbm_count(chip)) return EPERM;
        scrubs_begun |= 1u << words[1];
        return change_chip(chip, "scrub-start", words[1]);
    case 0xc0084e77:
        if (words[1] >= hbm_count(chip) || !(scrubs_begun & 1u << words[1])) return EPERM;
        scrubs_begun &= ~(1u << words[1]);
        return change_chip(chip, "scrub-wait", words[1]);
    default:
        return ENOTTY;
    }
}
