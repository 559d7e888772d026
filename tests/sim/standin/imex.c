/* Stands in for nvidia-imex and, under that name, for nvidia-imex-ctl. It follows NVIDIA's manual and
 * the way in which NVIDIA's DRA driver calls the two; it has not been compared with the real ones.
 * It opens no TCP port and shares no memory. It looks its peers' names up in /etc/hosts alone, when
 * it starts and on SIGUSR1. It tells a caller of its socket its state, and then each peer's address.
 * It is not ready while there is a file with the program's own path and ".stalls". */
#define _GNU_SOURCE
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static volatile sig_atomic_t must_resolve = 1, must_end;
static char peers[4096];

static void on_signal(int number) {
    if (number == SIGUSR1) must_resolve = 1;
    else must_end = 1;
}

static char *setting(const char *config, const char *key) {
    char line[512], *value = "";
    FILE *file = fopen(config, "r");
    if (!file) perror(config), exit(1);
    for (size_t length = strlen(key); fgets(line, sizeof line, file);)
        if (!strncmp(line, key, length) && line[length] == '=') value = strndup(line + length + 1, strcspn(line + length + 1, "\n"));
    fclose(file);
    return value;
}

static void resolve(const char *list) {
    char name[64], line[256], address[64], host[64];
    FILE *names = fopen(list, "r");
    if (!names) perror(list), exit(1);
    for (*peers = 0; fscanf(names, "%63s", name) == 1 && strlen(peers) < sizeof peers - 66;) {
        const char *found = name;
        FILE *hosts = fopen("/etc/hosts", "r");
        while (hosts && found == name && fgets(line, sizeof line, hosts))
            if (sscanf(line, "%63s %63s", address, host) == 2 && !strcmp(host, name)) found = address;
        if (hosts) fclose(hosts);
        strcat(strcat(peers, found), "\n");
    }
    fclose(names);
}

static struct sockaddr_un socket_at(const char *path) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path, sizeof address.sun_path, "%s", path);
    return address;
}

static int serve(const char *program, const char *config) {
    sigset_t handled, usual;
    sigemptyset(&handled), sigaddset(&handled, SIGUSR1), sigaddset(&handled, SIGTERM);
    sigprocmask(SIG_BLOCK, &handled, &usual);
    signal(SIGUSR1, on_signal), signal(SIGTERM, on_signal), signal(SIGPIPE, SIG_IGN);
    const char *list = setting(config, "IMEX_NODE_CONFIG_FILE"), *own = setting(config, "BIND_INTERFACE_IP");
    struct sockaddr_un address = socket_at(setting(config, "IMEX_CMD_UNIX_DOMAIN_PATH"));
    char stalls[512];
    snprintf(stalls, sizeof stalls, "%s.stalls", program);
    struct pollfd listener = {.fd = socket(AF_UNIX, SOCK_STREAM, 0), .events = POLLIN};
    unlink(address.sun_path);
    if (bind(listener.fd, (void *)&address, sizeof address) || listen(listener.fd, 16)) return perror(address.sun_path), 1;
    while (!must_end) {
        if (must_resolve) must_resolve = 0, resolve(list);
        if (!strstr(peers, own)) return fprintf(stderr, "%s is not among the nodes\n", own), 1;
        if (ppoll(&listener, 1, NULL, &usual) < 1) continue;
        int caller = accept(listener.fd, NULL, NULL);
        dprintf(caller, "%s\n%s", access(stalls, F_OK) ? "READY" : "NOT READY", peers);
        close(caller);
    }
    puts("nvidia-imex has taken leave of its peers");
    return 0;
}

static int ask(const char *path) {
    struct sockaddr_un address = socket_at(path);
    int daemon = socket(AF_UNIX, SOCK_STREAM, 0);
    char state[64];
    if (connect(daemon, (void *)&address, sizeof address) || !fgets(state, sizeof state, fdopen(daemon, "r"))) return puts("Failed to connect to the IMEX daemon"), 1;
    return fputs(state, stdout) < 0;
}

int main(int count, char **words) {
    const char *config = "/etc/nvidia-imex/config.cfg", *path = NULL;
    int is_query = 0;
    for (int at = 1; at < count; at++) {
        if (!strcmp(words[at], "-c") && at + 1 < count) config = words[++at];
        else if (!strncmp(words[at], "--u=", 4)) path = words[at] + 4;
        else if (!strcmp(words[at], "-q")) is_query = 1;
        else return fprintf(stderr, "unknown argument %s\n", words[at]), 2;
    }
    if (strcmp(basename(words[0]), "nvidia-imex-ctl")) return serve(words[0], config);
    return is_query ? ask(path ? path : setting(config, "IMEX_CMD_UNIX_DOMAIN_PATH")) : 2;
}
