/* Stands in for nvidia-cuda-mps-control of driver 550 and, under that name, for its server. A test
 * compares its answers with the real program's. What a server does once it has a GPU follows
 * NVIDIA's manual, and it outlives a daemon that is killed. It serves no CUDA client. It
 * takes callers in turn, where the real daemon drops one when the next connects. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <unistd.h>

static const char *pipes;
static double percentage = 100;
static pid_t server;

/* Writes a byte to its standard output once it has its GPU. */
static int serve(void) {
    void *nvml = dlopen("libnvidia-ml.so.1", RTLD_NOW);
    int (*start)(void) = nvml ? dlsym(nvml, "nvmlInit_v2") : NULL;
    int (*admits)(const char *) = nvml ? dlsym(nvml, "simAdmitsProcess") : NULL;
    const char *uuid = getenv("CUDA_VISIBLE_DEVICES");
    if (!start || !admits || !uuid || start() || admits(uuid)) return 1;
    char name[64];
    snprintf(name, sizeof name, "/dev/shm/cuda.shm.0.%x.1", getpid());
    close(open(name, O_CREAT | O_WRONLY, 0600));
    if (write(1, "", 1) != 1) return 1;
    for (;;) pause();
}

static void start_server(void) {
    int ready[2];
    char byte;
    if (server || pipe2(ready, O_CLOEXEC)) return;
    if (!(server = fork())) {
        dup2(ready[1], 1);
        execlp("nvidia-cuda-mps-server", "nvidia-cuda-mps-server", NULL);
        _exit(1);
    }
    close(ready[1]);
    if (read(ready[0], &byte, 1) != 1) waitpid(server, NULL, 0), server = 0;
    close(ready[0]);
}

/* The real program keeps two bytes of the address free. */
static int address_of(const char *name, struct sockaddr_un *address) {
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    return (size_t)snprintf(address->sun_path, sizeof address->sun_path, "%s/%s", pipes, name) < sizeof address->sun_path - 1;
}

static int listen_at(const char *name, mode_t mode) {
    struct sockaddr_un address;
    int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (!address_of(name, &address)) exit(1);
    unlink(address.sun_path);
    if (bind(listener, (void *)&address, sizeof address) || chmod(address.sun_path, mode) || listen(listener, 16)) exit(1);
    return listener;
}

static void obey(int peer, char *line) {
    struct ucred user;
    getsockopt(peer, SOL_SOCKET, SO_PEERCRED, &user, &(socklen_t){sizeof user});
    char *verb = strtok(line, " \n"), *argument = strtok(NULL, " \n");
    if (server && waitpid(server, NULL, WNOHANG) == server) server = 0;
    if (!verb) return;
    if (!strcmp(verb, "get_default_active_thread_percentage")) {
        dprintf(peer, "%.1f\n", percentage);
    } else if (!strcmp(verb, "set_default_active_thread_percentage")) {
        if (user.uid) {
            dprintf(peer, "Insufficient privileges for UID %u. Control deamon settings can only be modified by the user started it or by the root user.\n", user.uid);
            return;
        }
        double wanted = argument ? atof(argument) : 0;
        if (wanted > 0 && wanted <= 100) percentage = wanted;
        dprintf(peer, "%.1f\n", percentage);
    } else if (!strcmp(verb, "start_server")) {
        start_server();
    } else if (!strcmp(verb, "get_server_list")) {
        if (server) dprintf(peer, "%d\n", server);
    } else if (!strcmp(verb, "get_server_status") && argument) {
        server && atoi(argument) == server ? dprintf(peer, "ACTIVE\n") : dprintf(peer, "Server %d not found\n", atoi(argument));
    } else if (!strcmp(verb, "quit") && user.uid) {
        dprintf(peer, "Not enough privilege to execute quit command\n");
    } else if (!strcmp(verb, "quit")) {
        if (server) kill(server, SIGKILL), waitpid(server, NULL, 0);
        exit(0);
    } else {
        dprintf(peer, "Unknown command \"%s\"\n", verb);
    }
}

static int control(void) {
    char path[4096], line[256];
    snprintf(path, sizeof path, "%s/control_lock", pipes);
    int lock = open(path, O_CREAT | O_RDWR | O_CLOEXEC, 0666);
    if (lock < 0) return fprintf(stderr, "Cannot access CUDA_MPS_PIPE_DIRECTORY=%s\n", pipes), 1;
    if (flock(lock, LOCK_EX | LOCK_NB)) return fputs("An instance of this daemon is already running\n", stderr), 1;
    snprintf(path, sizeof path, "%s/log", pipes);
    mkfifo(path, 0777);
    snprintf(path, sizeof path, "%s/nvidia-cuda-mps-control.pid", pipes);
    FILE *file = fopen(path, "w");
    if (file) fprintf(file, "%d", getpid()), fclose(file);
    const char *initial = getenv("CUDA_MPS_ACTIVE_THREAD_PERCENTAGE");
    if (initial) percentage = atof(initial);
    signal(SIGPIPE, SIG_IGN);
    listen_at("control_privileged", 0755);
    for (int listener = listen_at("control", 0666), peer; (peer = accept4(listener, NULL, NULL, SOCK_CLOEXEC)) >= 0; fclose(file)) {
        file = fdopen(peer, "r");
        while (fgets(line, sizeof line, file)) obey(peer, line);
    }
    return 1;
}

static int front_end(void) {
    struct sockaddr_un address;
    char buffer[256];
    int daemon = socket(AF_UNIX, SOCK_STREAM, 0);
    if (!address_of("control", &address) || connect(daemon, (void *)&address, sizeof address))
        return fputs("Cannot find MPS control daemon process\n", stderr), 1;
    while (fgets(buffer, sizeof buffer, stdin)) dprintf(daemon, "%s", buffer);
    shutdown(daemon, SHUT_WR);
    for (ssize_t size; (size = read(daemon, buffer, sizeof buffer)) > 0;) fwrite(buffer, 1, size, stdout);
    return 0;
}

/* Any arguments but a lone -f are passed over. */
int main(int count, char **words) {
    if (strstr(words[0], "nvidia-cuda-mps-server")) return serve();
    pipes = getenv("CUDA_MPS_PIPE_DIRECTORY") ?: "/tmp/nvidia-mps";
    return count == 2 && !strcmp(words[1], "-f") ? control() : front_end();
}
