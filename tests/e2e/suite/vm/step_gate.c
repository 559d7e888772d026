/* Preloaded into the agent, this stops one of its writes to sysfs just before or just after the write, so that a test
 * can kill the agent there. The file GATE has the driver and the override of the function ADDRESS at which to stop.
 * The process then makes GATE.reached, and waits for ever. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define FUNCTION "/sys/bus/pci/devices/" ADDRESS

static int is_write;

static void read_text(const char *path, char text[256]) {
    int file = open(path, O_RDONLY);
    if (file >= 0 && read(file, text, 255) >= 0) close(file);
}

static void pass_gate(void) {
    char wanted[256] = "", driver[256] = "/none", override[256] = "", state[600];
    if (!is_write) return;
    read_text(GATE, wanted);
    read_text(FUNCTION "/driver_override", override);
    readlink(FUNCTION "/driver", driver, sizeof driver - 1);
    snprintf(state, sizeof state, "%s %s", strrchr(driver, '/') + 1, override);
    if (strcmp(state, wanted)) return;
    close(creat(GATE ".reached", 0644));
    for (;;) pause();
}

__attribute__((constructor)) static void before(int count, char **words) {
    is_write = count > 1 && !strcmp(words[1], "--write-child");
    pass_gate();
}

__attribute__((destructor)) static void after(void) { pass_gate(); }
