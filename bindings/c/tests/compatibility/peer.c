/* One end of an exchange of numbered messages of many sizes.
 *
 * Usage: peer libzmq|fanwire send|receive TYPE bind|connect ENDPOINT
 *
 * A sender goes on until it is stopped. A receiver checks 21 messages in a row, and returns them if its type can. */

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "checks.h"

/* They are in the order of their numbers. */
static const char *const TYPES[] = {"PAIR",   "PUB",  "SUB",    "REQ",     "REP",    "DEALER", "ROUTER",
                                    "PULL",   "PUSH", "XPUB",   "XSUB",    "STREAM", "SERVER", "CLIENT",
                                    "RADIO",  "DISH", "GATHER", "SCATTER", "DGRAM",  "PEER",   "CHANNEL"};
/* These are the limits of the length fields in ZMTP and in WebSocket. */
static const size_t SIZES[] = {1, 124, 125, 255, 256, 5000, 70000};

static void *socket;
static int type, is_udp;

static size_t size_of(unsigned char number) { return SIZES[number % (is_udp ? 6 : 7)]; }

static void check(zmq_msg_t *message, unsigned char number) {
    assert(zmq_msg_size(message) == size_of(number));
    for (size_t at = 0; at < size_of(number); at++)
        assert(((unsigned char *)zmq_msg_data(message))[at] == (unsigned char)(number + at));
}

static int is_answered(void) {
    return type == ZMQ_REQ || type == ZMQ_DEALER || type == ZMQ_PAIR || type == ZMQ_CLIENT ||
           type == ZMQ_PEER || type == ZMQ_CHANNEL;
}

static void send_all(const char *endpoint, uint32_t peer) {
    for (unsigned char number = 0;; number++, usleep(1000)) {
        zmq_msg_t message;
        zmq_msg_init_size(&message, size_of(number));
        for (size_t at = 0; at < size_of(number); at++)
            ((unsigned char *)zmq_msg_data(&message))[at] = number + at;
        if (peer) zmq_msg_set_routing_id(&message, peer);
        if (type == ZMQ_DGRAM) zmq_send(socket, endpoint + 6, strlen(endpoint + 6), ZMQ_SNDMORE);
        if (type == ZMQ_RADIO) {
            /* A group is matched whole, so this one is for nobody. */
            zmq_msg_t other;
            zmq_msg_init(&other), zmq_msg_set_group(&other, "group 2"), zmq_msg_send(&other, socket, 0);
            zmq_msg_set_group(&message, "group");
        }
        assert(zmq_msg_send(&message, socket, 0) > 0);
        if (is_answered()) assert(zmq_msg_recv(&message, socket, 0) > 0), check(&message, number);
        zmq_msg_close(&message);
    }
}

static void receive_some(void) {
    if (type == ZMQ_DISH) assert(zmq_join(socket, "group") == 0);
    if (type == ZMQ_SUB) zmq_setsockopt(socket, ZMQ_SUBSCRIBE, "", 0);
    if (type == ZMQ_XSUB) zmq_send(socket, "\1", 1, 0);
    zmq_msg_t address, message;
    zmq_msg_init(&address), zmq_msg_init(&message);
    unsigned char number = 0;
    for (int count = 0; count < 21; count++, number++) {
        if (type == ZMQ_ROUTER || type == ZMQ_DGRAM) assert(zmq_msg_recv(&address, socket, 0) > 0);
        assert(zmq_msg_recv(&message, socket, 0) > 0);
        if (count == 0) number = *(unsigned char *)zmq_msg_data(&message);
        check(&message, number);
        if (type == ZMQ_DISH) assert(strcmp(zmq_msg_group(&message), "group") == 0);
        if (type == ZMQ_DGRAM) assert(strncmp(zmq_msg_data(&address), "127.0.0.1:", 10) == 0);
        if (type == ZMQ_ROUTER) zmq_msg_send(&address, socket, ZMQ_SNDMORE);
        if (is_answered() || type == ZMQ_REP || type == ZMQ_ROUTER || type == ZMQ_SERVER)
            assert(zmq_msg_send(&message, socket, 0) > 0);
    }
    puts("21 in order");
}

int main(int count, char **arguments) {
    assert(count == 6 && zmq_has("fanwire") == (strcmp(arguments[1], "fanwire") == 0));
    alarm(30);
    const char *endpoint = arguments[5];
    int sends = strcmp(arguments[2], "send") == 0, binds = strcmp(arguments[4], "bind") == 0;
    while (strcmp(TYPES[type], arguments[3]) != 0) assert(++type <= ZMQ_CHANNEL);
    is_udp = strncmp(endpoint, "udp", 3) == 0;
    socket = zmq_socket(zmq_ctx_new(), type);
    zmq_setsockopt(socket, ZMQ_RECONNECT_IVL, &(int){10}, sizeof(int));
    uint32_t peer = 0;
    if (type == ZMQ_PEER && !binds) assert((peer = zmq_connect_peer(socket, endpoint)) != 0);
    else if (type == ZMQ_DGRAM && sends) assert(zmq_bind(socket, "udp://127.0.0.1:*") == 0);
    else assert((binds ? zmq_bind : zmq_connect)(socket, endpoint) == 0);
    if (sends) send_all(endpoint, peer);
    else receive_some();
}
