/* What the C programs share. */

#include <assert.h>
#include <stdio.h>
#include <zmq.h>

#define SHOW(call)                                                                                 \
    do {                                                                                           \
        long result = (long)(call);                                                                \
        printf("%s: %ld, errno %d\n", #call, result, result == -1 ? zmq_errno() : 0);              \
    } while (0)

static inline int number(void *socket, int option) {
    int value;
    assert(zmq_getsockopt(socket, option, &value, &(size_t){sizeof value}) == 0);
    return value;
}

static inline void link_sockets(void *binder, void *connector, const char *endpoint) {
    assert(zmq_bind(binder, endpoint) == 0 && zmq_connect(connector, endpoint) == 0);
}

static inline void link_pair(void *context, const char *endpoint, void **one, void **other) {
    *one = zmq_socket(context, ZMQ_PAIR), *other = zmq_socket(context, ZMQ_PAIR);
    link_sockets(*one, *other, endpoint);
}
