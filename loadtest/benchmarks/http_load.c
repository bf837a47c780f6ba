// An HTTP/1.1 client whose calls differ as load.c's do. load.py builds and runs it.
//
// usage: http_load PORT FRAME CALLS CONNECTIONS STREAMS FIRST_SERIAL FIRST_KEY KEYS ID_AT KEY_AT
//
// FRAME is a file with one whole request. A connection carries one call at a time, so CONNECTIONS
// times STREAMS of them are opened. A call writes its serial number at ID_AT and its key at KEY_AT,
// as 8 decimal digits, which are valid both after a decimal point and as the bytes of floats.
// Prints what load.c prints. Exits 1 at the first reply that is not a 200 with the call's own id
// or, if the id is a header, with its own key.

#define _GNU_SOURCE
#include <poll.h>

#include "common.h"

enum { STAMP = 8, STAMPS = 100000000, PATIENCE_MS = 30000 };

typedef struct {
    char id[STAMP + 1], key[STAMP + 1], reply[BUFFER];
    size_t received;
    double started;
} Call;

static Bytes frame;
static long calls, first_serial, first_key, keys, id_at, key_at, begun;
static bool id_is_a_header;

// Blocks until the request is written: replies are small, so a server never stops reading.
static void begin_call(int socket, Call *call) {
    if (begun == calls) return;
    long serial = first_serial + begun++;
    sprintf(call->id, "%08u", (unsigned)serial % STAMPS);
    sprintf(call->key, "%08u", (unsigned)(first_key + serial % keys) % STAMPS);
    memcpy(frame.data + id_at, call->id, STAMP);
    memcpy(frame.data + key_at, call->key, STAMP);
    call->received = 0;
    call->started = now();
    if (send(socket, frame.data, frame.size, MSG_NOSIGNAL) != frame.size) err(1, "send");
}

// A chunked body is taken to be text, in which only the last chunk looks like one.
static bool is_whole(const Call *call, const char *body) {
    const char name[] = "\r\ncontent-length:", last_chunk[] = "\r\n0\r\n\r\n";
    const char *end = call->reply + call->received;
    char head[body - call->reply + 1];
    *(char *)mempcpy(head, call->reply, sizeof head - 1) = 0;
    const char *length = strcasestr(head, name);
    if (length) return end - body >= atol(length + strlen(name));
    if (!strcasestr(head, "\r\ntransfer-encoding: chunked")) errx(1, "no length in %s", head);
    return end > body && !strcmp(end - strlen(last_chunk), last_chunk);
}

// Reads once. True when the whole reply has come.
static bool receive_reply(int socket, Call *call) {
    ssize_t size = read(socket, call->reply + call->received, BUFFER - 1 - call->received);
    if (size <= 0) errx(1, "the connection was lost");
    call->reply[call->received += size] = 0;
    char *end = strstr(call->reply, "\r\n\r\n");
    if (!end || !is_whole(call, end + 4)) return false;
    if (strncmp(call->reply, "HTTP/1.1 200", 12)) errx(1, "a call ended with %s", call->reply);
    const char *own = id_is_a_header ? call->key : call->id;
    if (!strstr(end, own)) errx(1, "a reply lacks the id or key %s: %s", own, call->reply);
    return true;
}

static int open_connection(int port) {
    struct sockaddr_in address = loopback(port);
    int opened = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(opened, (struct sockaddr *)&address, sizeof address)) err(1, "connect");
    setsockopt(opened, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    struct timeval patience = {PATIENCE_MS / 1000};
    setsockopt(opened, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
    return opened;
}

int main(int argc, char **argv) {
    if (argc != 11) errx(2, "wrong arguments: see the top of http_load.c");
    int port = atoi(argv[1]), count = atoi(argv[4]) * atoi(argv[5]);
    frame = read_file(argv[2]);
    calls = atol(argv[3]);
    first_serial = atol(argv[6]);
    first_key = atol(argv[7]);
    keys = atol(argv[8]);
    id_at = atol(argv[9]);
    key_at = atol(argv[10]);
    id_is_a_header = !memmem(frame.data, id_at, "\r\n\r\n", 4);
    double *latencies = calloc(calls, sizeof *latencies);
    Call *open = calloc(count, sizeof *open);

    struct pollfd watched[count];
    for (int i = 0; i < count; i++) watched[i] = (struct pollfd){open_connection(port), POLLIN};
    double started = now();
    for (int i = 0; i < count; i++) begin_call(watched[i].fd, &open[i]);
    for (long ended = 0; ended < calls;) {
        if (poll(watched, count, PATIENCE_MS) <= 0) errx(1, "no reply in %d ms", PATIENCE_MS);
        for (int i = 0; i < count; i++) {
            if (!watched[i].revents || !receive_reply(watched[i].fd, &open[i])) continue;
            latencies[ended++] = now() - open[i].started;
            begin_call(watched[i].fd, &open[i]);
        }
    }
    print_times(now() - started, latencies, calls);
}
