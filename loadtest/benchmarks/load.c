// A gRPC client whose calls differ as real ones do: each has its own id and deadline, and one of
// KEYS inputs. load.py builds and runs it.
//
// usage: load PORT FRAME CALLS CONNECTIONS STREAMS FIRST_SERIAL FIRST_KEY KEYS ID_AT KEY_AT...
//
// FRAME is a file with one framed ModelInferRequest. A call writes its serial number at ID_AT, and
// its key at each KEY_AT, as 8 hex digits, which are valid both as text and as floats.
// Prints three times in seconds: the whole run, the median call and the 99th percentile.
// Exits 1 at the first call that does not end OK.

#include <errno.h>
#include <fcntl.h>
#include <poll.h>

#include "common.h"

enum { STAMP = 8, PATIENCE_MS = 30000 };

typedef struct {
    char id[STAMP + 1], key[STAMP + 1];
    size_t sent;
    double started;
    bool ok;
} Call;

typedef struct {
    int socket;
    nghttp2_session *session;
    uint8_t out[BUFFER];
    size_t queued, written;
} Connection;

static Bytes frame;
static long calls, first_serial, first_key, keys, id_at, *key_at, key_places;
static long begun, ended;
static double *latencies;

static ssize_t read_request(nghttp2_session *session, int32_t stream, uint8_t *to, size_t room,
                            uint32_t *flags, nghttp2_data_source *source, void *unused) {
    Call *call = source->ptr;
    // Calls share the frame, so each stamps it again before it takes a piece.
    memcpy(frame.data + id_at, call->id, STAMP);
    for (long i = 0; i < key_places; i++) memcpy(frame.data + key_at[i], call->key, STAMP);
    size_t size = copy_next(frame, &call->sent, to, room);
    if (call->sent == frame.size) *flags |= NGHTTP2_DATA_FLAG_EOF;
    return size;
}

static void begin_call(nghttp2_session *session) {
    if (begun == calls) return;
    long serial = first_serial + begun++;
    Call *call = calloc(1, sizeof *call);
    sprintf(call->id, "%08x", (unsigned)serial);
    sprintf(call->key, "%08x", (unsigned)(first_key + serial % keys));
    call->started = now();

    char timeout[24];
    sprintf(timeout, "%ldu", PATIENCE_MS * 1000L - serial % 1000000);
    nghttp2_nv headers[] = {
        header(":method", "POST"),
        header(":scheme", "http"),
        header(":path", "/inference.GRPCInferenceService/ModelInfer"),
        header(":authority", "localhost"),
        header("content-type", "application/grpc"),
        header("te", "trailers"),
        header("grpc-timeout", timeout),
        header("grpc-accept-encoding", "identity, deflate, gzip"),
        header("user-agent", "infercache-load"),
    };
    nghttp2_data_provider body = {{.ptr = call}, read_request};
    if (nghttp2_submit_request(session, NULL, headers, COUNT(headers), &body, call) < 0)
        errx(1, "the connection takes no more calls");
}

static int on_header(nghttp2_session *session, const nghttp2_frame *received, const uint8_t *name,
                     size_t name_size, const uint8_t *value, size_t value_size, uint8_t flags,
                     void *unused) {
    if (strcmp((const char *)name, "grpc-status")) return 0;
    if (strcmp((const char *)value, "0")) errx(1, "a call ended with grpc-status %s", value);
    Call *call = nghttp2_session_get_stream_user_data(session, received->hd.stream_id);
    call->ok = true;
    return 0;
}

static int on_close(nghttp2_session *session, int32_t stream, uint32_t error, void *unused) {
    Call *call = nghttp2_session_get_stream_user_data(session, stream);
    if (!call->ok) errx(1, "a call ended without a status: %s", nghttp2_http2_strerror(error));
    latencies[ended++] = now() - call->started;
    free(call);
    begin_call(session);
    return 0;
}

static void open_connection(Connection *connection, int port) {
    struct sockaddr_in address = loopback(port);
    connection->socket = socket(AF_INET, SOCK_STREAM, 0);
    if (connect(connection->socket, (struct sockaddr *)&address, sizeof address)) err(1, "connect");
    fcntl(connection->socket, F_SETFL, O_NONBLOCK);

    nghttp2_session_callbacks *callbacks;
    nghttp2_session_callbacks_new(&callbacks);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_close);
    nghttp2_session_client_new(&connection->session, callbacks, NULL);
    nghttp2_session_callbacks_del(callbacks);
    never_hold_back(connection->socket, connection->session);
}

// Writes until nothing is left or the socket is full.
static void flush(Connection *connection) {
    for (;;) {
        if (connection->written == connection->queued) {
            connection->written = 0;
            connection->queued = take_output(connection->session, connection->out);
            if (!connection->queued) return;
        }
        ssize_t size = send(connection->socket, connection->out + connection->written,
                            connection->queued - connection->written, MSG_NOSIGNAL);
        if (size < 0 && errno == EAGAIN) return;
        if (size < 0) err(1, "send");
        connection->written += size;
    }
}

static void run(Connection *connections, int count) {
    struct pollfd watched[count];
    while (ended < calls) {
        for (int i = 0; i < count; i++) {
            flush(&connections[i]);
            short events = POLLIN | (connections[i].queued ? POLLOUT : 0);
            watched[i] = (struct pollfd){connections[i].socket, events};
        }
        if (poll(watched, count, PATIENCE_MS) <= 0) errx(1, "no reply in %d ms", PATIENCE_MS);
        for (int i = 0; i < count; i++) {
            bool readable = watched[i].revents & ~POLLOUT;
            if (readable && !receive(connections[i].socket, connections[i].session))
                errx(1, "the connection was lost");
        }
    }
}

int main(int argc, char **argv) {
    if (argc < 11) errx(2, "too few arguments: see the top of load.c");
    int port = atoi(argv[1]), count = atoi(argv[4]), streams = atoi(argv[5]);
    frame = read_file(argv[2]);
    calls = atol(argv[3]);
    first_serial = atol(argv[6]);
    first_key = atol(argv[7]);
    keys = atol(argv[8]);
    id_at = atol(argv[9]);
    key_places = argc - 10;
    key_at = calloc(key_places, sizeof *key_at);
    for (long i = 0; i < key_places; i++) key_at[i] = atol(argv[10 + i]);
    latencies = calloc(calls, sizeof *latencies);

    Connection *connections = calloc(count, sizeof *connections);
    for (int i = 0; i < count; i++) open_connection(&connections[i], port);
    double started = now();
    for (int i = 0; i < count * streams; i++) begin_call(connections[i % count].session);
    run(connections, count);
    print_times(now() - started, latencies, calls);
}
