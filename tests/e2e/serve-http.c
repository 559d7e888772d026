/* Stands in for vLLM's server: it gives every request on port 8000 the same completion. */
#include <netinet/in.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

static const char REPLY[] = "HTTP/1.0 200 OK\r\n\r\n{\"choices\": [{\"text\": \"a stand-in\"}]}\n";

int main(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(8000)};
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (struct sockaddr *)&address, sizeof address) || listen(listener, 8)) {
        perror("cannot listen on port 8000");
        return 1;
    }
    for (;;) {
        char request[4096];
        int client = accept(listener, NULL, NULL);
        if (read(client, request, sizeof request) > 0)
            send(client, REPLY, strlen(REPLY), MSG_NOSIGNAL);
        /* Closing a socket that has unread data would reset the connection. */
        shutdown(client, SHUT_WR);
        while (read(client, request, sizeof request) > 0) {}
        close(client);
    }
}
