/* Preloaded into the agent, this stops each of its writes to sysfs just before or just after the write, so that a
 * test can kill the agent there. While the file GATE exists, each of those moments needs the file GATE.pass, which
 * it uses up. Without that, it makes GATE.reached and waits for ever. */
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

static int is_write;

static void pass_gate(void) {
    if (!is_write || access(GATE, F_OK) || !unlink(GATE ".pass")) return;
    close(creat(GATE ".reached", 0644));
    for (;;) pause();
}

__attribute__((constructor)) static void before(int count, char **words) {
    is_write = count > 1 && !strcmp(words[1], "--write-child");
    pass_gate();
}

__attribute__((destructor)) static void after(void) { pass_gate(); }
