/* The simulated host's files. */
#include "nvml.h"
#include "../own_path.h"
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>

/* The driver version, which is the end of this library's file name. */
const char *own_version(void) {
    const char *suffix = strstr(strrchr(own_path(), '/'), ".so.");
    return suffix ? suffix + 4 : "";
}

static char *format_path(char path[PATH_MAX], const char *format, va_list arguments) {
    strcpy(path, own_path());
    for (char *slash; (slash = strrchr(path, '/')); *slash = 0) {
        size_t room = PATH_MAX - (slash + 1 - path);
        snprintf(slash + 1, room, ".polydra-sim");
        if (access(path, F_OK)) continue;
        vsnprintf(slash + 1, room, format, arguments);
        return path;
    }
    return strcpy(path, "");
}

char *host_path(char path[PATH_MAX], const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    format_path(path, format, arguments);
    va_end(arguments);
    return path;
}

FILE *open_file(const char *mode, const char *format, ...) {
    char path[PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    format_path(path, format, arguments);
    va_end(arguments);
    return fopen(path, mode);
}

int fault(const char *function, const Gpu *gpu) {
    FILE *file = open_file("r", ".polydra-sim/nvml-faults");
    char line[256], start[96], action[32], bus_id[32];
    int code = SUCCESS;
    while (file && fgets(line, sizeof line, file)) {
        int fields = sscanf(line, "%95s %31s %31s", start, action, bus_id);
        if (fields < 2 || strncmp(function, start, strlen(start))) continue;
        if (fields == 3 && !(gpu && strcasestr(gpu->bus_id, bus_id))) continue;
        if (!strcmp(action, "hang")) {
            fclose(file);
            return -1;
        }
        if (!strcmp(action, "crash")) raise(SIGKILL);
        code = atoi(action);
    }
    if (file) fclose(file);
    return code;
}

int text(const Gpu *gpu, char value[96], const char *format, ...) {
    char wanted[48], line[256], bus_id[32], name[48], rest[96];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(wanted, sizeof wanted, format, arguments);
    va_end(arguments);
    int is_found = 0;
    for (int is_reading = 0; is_reading < 2; is_reading++) {
        FILE *file = open_file("r", ".polydra-sim/nvml-%s", is_reading ? "readings" : "facts");
        while (file && fgets(line, sizeof line, file))
            if (sscanf(line, "%31s %47s %95[^\n]", bus_id, name, rest) == 3 && strcasestr(gpu->bus_id, bus_id) && !strcmp(name, wanted))
                strcpy(value, rest), is_found = 1;
        if (file) fclose(file);
    }
    return is_found;
}

int reading(const Gpu *gpu, const char *wanted, unsigned long long *number) {
    char value[96];
    return text(gpu, value, "%s", wanted) && sscanf(value, "%llu", number) == 1;
}

int copy(char *to, unsigned size, const char *text) {
    return (unsigned)snprintf(to, size, "%s", text) < size ? SUCCESS : INSUFFICIENT_SIZE;
}

void *intern(const void *content, size_t size) {
    static struct Kept { struct Kept *next; size_t size; char content[]; } *first;
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&lock);
    struct Kept *kept = first;
    while (kept && (kept->size != size || memcmp(kept->content, content, size))) kept = kept->next;
    if (!kept) {
        if (!(kept = malloc(sizeof *kept + size))) abort();
        kept->next = first, kept->size = size, first = kept;
        memcpy(kept->content, content, size);
    }
    pthread_mutex_unlock(&lock);
    return kept->content;
}
