/* relay PORT DELAY_US: a distant network on loopback. It prints the port on which it listens, and
 * passes each connection on to PORT, holding whatever the client sends for DELAY_US. Each direction
 * of a connection has a process of its own, so that neither waits for the other. */
#include <arpa/inet.h>
#include <err.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

enum { CHUNKS = 1024, CHUNK_BYTES = 16 << 10, REPLY_BYTES = 256 << 10, NS_PER_S = 1000000000 };

typedef struct {
    int64_t due_ns;
    ssize_t size;
    char bytes[CHUNK_BYTES];
} chunk;

static int64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * NS_PER_S + now.tv_nsec;
}

static void pass_at_once(int from, int to)
{
    static char bytes[REPLY_BYTES];
    ssize_t size;
    while ((size = read(from, bytes, sizeof bytes)) > 0 && write(to, bytes, size) == size)
        continue;
}

static void pass_late(int from, int to, int64_t delay_ns)
{
    static chunk ring[CHUNKS];
    for (size_t head = 0, tail = 0;;) {
        chunk *oldest = &ring[head % CHUNKS], *next = &ring[tail % CHUNKS];
        int64_t wait_ns = head == tail ? NS_PER_S : oldest->due_ns - now_ns();
        if (wait_ns <= 0) {
            if (write(to, oldest->bytes, oldest->size) != oldest->size)
                return;
            head++;
            continue;
        }
        struct pollfd input = {from, tail - head < CHUNKS ? POLLIN : 0, 0};
        struct timespec timeout = {wait_ns / NS_PER_S, wait_ns % NS_PER_S};
        if (ppoll(&input, 1, &timeout, NULL) > 0) {
            if ((next->size = read(from, next->bytes, CHUNK_BYTES)) <= 0)
                return;
            next->due_ns = now_ns() + delay_ns;
            tail++;
        }
    }
}

static struct sockaddr_in loopback(int port)
{
    return (struct sockaddr_in){AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}, {0}};
}

static void serve(int client, int port, int64_t delay_ns)
{
    struct sockaddr_in address = loopback(port);
    int server = socket(AF_INET, SOCK_STREAM, 0), on = 1;
    if (connect(server, (struct sockaddr *)&address, sizeof address))
        err(1, "connect");
    setsockopt(client, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    setsockopt(server, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
    if (fork() == 0)
        pass_at_once(server, client);
    else
        pass_late(client, server, delay_ns);
    shutdown(client, SHUT_RDWR);
    shutdown(server, SHUT_RDWR);
    exit(0);
}

int main(int argc, char **argv)
{
    if (argc != 3)
        errx(2, "give a port and a delay in microseconds");
    struct sockaddr_in address = loopback(0);
    socklen_t size = sizeof address;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (struct sockaddr *)&address, size) || listen(listener, 16) ||
        getsockname(listener, (struct sockaddr *)&address, &size))
        err(1, "listen");
    printf("%d\n", ntohs(address.sin_port));
    fflush(stdout);
    prctl(PR_SET_TIMERSLACK, 1);
    signal(SIGCHLD, SIG_IGN);
    signal(SIGPIPE, SIG_IGN);
    for (int client; (client = accept(listener, NULL, NULL)) >= 0; close(client))
        if (fork() == 0)
            serve(client, (int)strtol(argv[1], NULL, 10), strtoll(argv[2], NULL, 10) * 1000);
    err(1, "accept");
}
