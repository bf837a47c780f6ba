// The sockets, timing and libnghttp2 plumbing that the C programs share.

#pragma once

#include <arpa/inet.h>
#include <err.h>
#include <netinet/tcp.h>
#include <nghttp2/nghttp2.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))

enum { BUFFER = 1 << 18, WINDOW = 1 << 30 };

typedef struct {
    uint8_t *data;
    size_t size;
} Bytes;

static inline double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static inline int ascending(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

// Prints the whole run's time, the median call's and the 99th percentile.
static inline void print_times(double seconds, double *latencies, long calls) {
    qsort(latencies, calls, sizeof *latencies, ascending);
    printf("%.9f %.9f %.9f\n", seconds, latencies[calls / 2], latencies[calls * 99 / 100]);
}

static inline Bytes read_file(const char *path) {
    struct stat status;
    FILE *file = fopen(path, "rb");
    if (!file || fstat(fileno(file), &status)) err(1, "%s", path);
    Bytes bytes = {malloc(status.st_size), status.st_size};
    if (fread(bytes.data, 1, bytes.size, file) != bytes.size) err(1, "%s", path);
    fclose(file);
    return bytes;
}

// Copies as much as fits from `*offset` on, and advances it.
static inline size_t copy_next(Bytes from, size_t *offset, uint8_t *to, size_t room) {
    size_t left = from.size - *offset, size = left < room ? left : room;
    memcpy(to, from.data + *offset, size);
    *offset += size;
    return size;
}

static inline struct sockaddr_in loopback(int port) {
    return (struct sockaddr_in){AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
}

static inline nghttp2_nv header(const char *name, const char *value) {
    return (nghttp2_nv){(uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value)};
}

// Turns Nagle's algorithm off, and opens the flow-control windows wide.
static inline void never_hold_back(int socket, nghttp2_session *session) {
    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_INITIAL_WINDOW_SIZE, WINDOW},
        {NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS, 1024},
    };
    nghttp2_submit_settings(session, NGHTTP2_FLAG_NONE, settings, COUNT(settings));
    nghttp2_session_set_local_window_size(session, NGHTTP2_FLAG_NONE, 0, WINDOW);
}

// Gathers frames for one write. It stops at half the buffer, so the last frame always fits.
static inline size_t take_output(nghttp2_session *session, uint8_t out[BUFFER]) {
    size_t queued = 0;
    while (queued < BUFFER / 2) {
        const uint8_t *frame;
        ssize_t size = nghttp2_session_mem_send(session, &frame);
        if (size < 0) errx(1, "%s", nghttp2_strerror(size));
        if (!size) break;
        memcpy(out + queued, frame, size);
        queued += size;
    }
    return queued;
}

// Reads once and runs the session's callbacks. False when the connection is over.
static inline bool receive(int socket, nghttp2_session *session) {
    static uint8_t in[BUFFER];
    ssize_t size = read(socket, in, sizeof in);
    return size > 0 && nghttp2_session_mem_recv(session, in, size) >= 0;
}
