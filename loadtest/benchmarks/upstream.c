// A gRPC server that costs next to nothing, so that a benchmark measures what stands before it.
// servers.py builds and runs it.
//
// usage: upstream PORT COUNTER METHOD...
//
// It answers each METHOD with the framed message in the file of that name, and any other with
// UNIMPLEMENTED. COUNTER is a file of 8 bytes, in which it counts the calls to ModelInfer.

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>

#include "common.h"

enum { MAX_SOCKETS = 256 };

typedef struct {
    const char *name;
    Bytes reply;
} Method;

typedef struct {
    const Method *method;
    size_t sent;
} Call;

static Method *methods;
static int method_count;
static uint64_t *inferences;

// The listener is first, and has no session.
static struct pollfd watched[MAX_SOCKETS];
static nghttp2_session *sessions[MAX_SOCKETS];
static int sockets;

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_size, const uint8_t *value, size_t value_size, uint8_t flags,
                     void *unused) {
    if (strcmp((const char *)name, ":path")) return 0;
    const char *slash = strrchr((const char *)value, '/');
    for (int i = 0; slash && i < method_count; i++) {
        if (strcmp(methods[i].name, slash + 1)) continue;
        Call *call = malloc(sizeof *call);
        *call = (Call){&methods[i]};
        return nghttp2_session_set_stream_user_data(session, frame->hd.stream_id, call);
    }
    return 0;
}

static ssize_t read_reply(nghttp2_session *session, int32_t stream, uint8_t *to, size_t room,
                          uint32_t *flags, nghttp2_data_source *source, void *unused) {
    Call *call = source->ptr;
    size_t size = copy_next(call->method->reply, &call->sent, to, room);
    if (call->sent == call->method->reply.size) {
        *flags |= NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
        nghttp2_nv ok = header("grpc-status", "0");
        nghttp2_submit_trailer(session, stream, &ok, 1);
    }
    return size;
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *unused) {
    if (frame->hd.type != NGHTTP2_DATA || !(frame->hd.flags & NGHTTP2_FLAG_END_STREAM)) return 0;
    int32_t stream = frame->hd.stream_id;
    Call *call = nghttp2_session_get_stream_user_data(session, stream);
    nghttp2_nv ok = header(":status", "200"), grpc = header("content-type", "application/grpc");
    if (!call) {
        nghttp2_nv unimplemented[] = {ok, grpc, header("grpc-status", "12")};
        return nghttp2_submit_response(session, stream, unimplemented, COUNT(unimplemented), NULL);
    }
    *inferences += !strcmp(call->method->name, "ModelInfer");
    nghttp2_nv headers[] = {ok, grpc};
    nghttp2_data_provider body = {{.ptr = call}, read_reply};
    return nghttp2_submit_response(session, stream, headers, COUNT(headers), &body);
}

static int on_close(nghttp2_session *session, int32_t stream, uint32_t error, void *unused) {
    free(nghttp2_session_get_stream_user_data(session, stream));
    return 0;
}

static void accept_connection(void) {
    if (sockets == MAX_SOCKETS) errx(1, "too many connections");
    int socket = accept(watched[0].fd, NULL, NULL);
    if (socket < 0) err(1, "accept");

    nghttp2_session_callbacks *callbacks;
    nghttp2_session_callbacks_new(&callbacks);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_close);
    nghttp2_session_server_new(&sessions[sockets], callbacks, NULL);
    nghttp2_session_callbacks_del(callbacks);
    never_hold_back(socket, sessions[sockets]);
    watched[sockets++] = (struct pollfd){socket, POLLIN};
}

static void drop_connection(int i) {
    close(watched[i].fd);
    nghttp2_session_del(sessions[i]);
    sockets--;
    watched[i] = watched[sockets];
    sessions[i] = sessions[sockets];
}

// Answers what has arrived, with blocking writes. False when the connection is over.
static bool serve(int socket, nghttp2_session *session) {
    static uint8_t out[BUFFER];
    if (!receive(socket, session)) return false;
    for (ssize_t size; (size = take_output(session, out));)
        if (send(socket, out, size, MSG_NOSIGNAL) != size) return false;
    return true;
}

int main(int argc, char **argv) {
    if (argc < 4) errx(2, "too few arguments: see the top of upstream.c");
    int counter = open(argv[2], O_RDWR);
    inferences = mmap(NULL, sizeof *inferences, PROT_READ | PROT_WRITE, MAP_SHARED, counter, 0);
    if (inferences == MAP_FAILED) err(1, "%s", argv[2]);
    method_count = argc - 3;
    methods = calloc(method_count, sizeof *methods);
    for (int i = 0; i < method_count; i++)
        methods[i] = (Method){argv[3 + i], read_file(argv[3 + i])};

    struct sockaddr_in address = loopback(atoi(argv[1]));
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (struct sockaddr *)&address, sizeof address)) err(1, "bind");
    if (listen(listener, MAX_SOCKETS)) err(1, "listen");
    watched[sockets++] = (struct pollfd){listener, POLLIN};

    while (poll(watched, sockets, -1) > 0) {
        for (int i = sockets - 1; i > 0; i--)
            if (watched[i].revents && !serve(watched[i].fd, sessions[i])) drop_connection(i);
        if (watched[0].revents) accept_connection();
    }
    err(1, "poll");
}
