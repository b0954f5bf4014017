/* Takes each way on which memory changes hands, for valgrind. It must not depend on the library. */

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "checks.h"

static void *context, *sockets[32], *borrowed;
static int opened;

static void set(void *socket, int option, int value) {
    assert(zmq_setsockopt(socket, option, &value, sizeof value) == 0);
}

static void *make(int type) {
    void *socket = sockets[opened++] = zmq_socket(context, type);
    set(socket, ZMQ_LINGER, 0);
    return socket;
}

/* Each part has a context of its own, which must give every buffer back as it ends. */
static void run(void (*part)(void)) {
    context = zmq_ctx_new(), borrowed = zmq_atomic_counter_new();
    part();
    while (opened > 0)
        zmq_close(sockets[--opened]);
    SHOW(zmq_ctx_term(context));
    SHOW(zmq_atomic_counter_value(borrowed));
    zmq_atomic_counter_destroy(&borrowed);
}

static void give_back(void *data, void *count) {
    usleep(1000);
    free(data);
    zmq_atomic_counter_dec(count);
}

static void lend(zmq_msg_t *message, size_t size) {
    zmq_atomic_counter_inc(borrowed);
    zmq_msg_init_data(message, memset(malloc(size), 7, size), size, give_back, borrowed);
}

static void send_lent(void *socket, size_t size, int flags) {
    zmq_msg_t message;
    lend(&message, size);
    assert(zmq_msg_send(&message, socket, flags) == (int)size);
}

/* The sum of the bytes of all parts. */
static long receive(void *socket) {
    long sum = 0;
    zmq_msg_t part;
    zmq_msg_init(&part);
    do {
        int size = zmq_msg_recv(&part, socket, 0);
        assert(size >= 0);
        for (unsigned char *bytes = zmq_msg_data(&part); size > 0;)
            sum += bytes[--size];
    } while (zmq_msg_more(&part));
    zmq_msg_close(&part);
    return sum;
}

static void copies_and_moves(void) {
    zmq_msg_t all[3], spare;
    for (int from = 0; from < 3; from++)
        for (int to = 0; to < 3; to++) {
            zmq_msg_init_size(&all[0], 10), zmq_msg_init_size(&all[1], 1000), lend(&all[2], 100);
            memset(zmq_msg_data(&all[from]), 1, zmq_msg_size(&all[from]));
            zmq_msg_init(&spare);
            zmq_msg_copy(&spare, &all[from]), zmq_msg_move(&all[to], &spare);
            for (int each = 0; each < 3; each++)
                if (each != to)
                    zmq_msg_close(&all[each]);
            SHOW(zmq_msg_size(&all[to]) + *(char *)zmq_msg_data(&all[to]));
            zmq_msg_close(&all[to]), zmq_msg_close(&spare);
        }
}

static void transports(void) {
    const char *endpoints[] = {"tcp://127.0.0.1:5560", "ipc://@memory", "inproc://memory"};
    for (int each = 0; each < 3; each++) {
        void *puller = make(ZMQ_PULL), *pusher = make(ZMQ_PUSH);
        link_sockets(puller, pusher, endpoints[each]);
        for (size_t size = 3; size <= 300000; size *= 10) {
            send_lent(pusher, size, ZMQ_SNDMORE), send_lent(pusher, 50, 0);
            SHOW(receive(puller));
        }
    }
}

static void undelivered(void) {
    void *alone = make(ZMQ_PUSH), *unbound = make(ZMQ_PUSH), *gone = make(ZMQ_PUSH);
    void *stalled = make(ZMQ_PUSH), *deaf = make(ZMQ_PULL);
    zmq_connect(alone, "tcp://127.0.0.1:5561"), zmq_connect(gone, "tcp://127.0.0.1:5561");
    zmq_connect(unbound, "inproc://nobody");
    set(deaf, ZMQ_RCVHWM, 1), link_sockets(deaf, stalled, "ipc://@stalled");
    for (int count = 0; count < 8; count++) {
        send_lent(alone, 100, 0), send_lent(unbound, 100, 0), send_lent(gone, 100, 0);
        send_lent(stalled, 400000, 0);
    }
    send_lent(alone, 100, ZMQ_SNDMORE);
    SHOW(zmq_disconnect(gone, "tcp://127.0.0.1:5561"));

    zmq_msg_t refused;
    lend(&refused, 100);
    SHOW(zmq_msg_send(&refused, deaf, 0));
    SHOW(zmq_msg_size(&refused) + zmq_msg_close(&refused));
}

static void steer(void *ends) {
    void **end = ends;
    assert(zmq_proxy_steerable(end[0], end[1], end[2], end[3]) == 0);
}

static void proxy_and_monitor(void) {
    void *ends[] = {make(ZMQ_XSUB), make(ZMQ_XPUB), make(ZMQ_PUSH), make(ZMQ_PAIR)};
    void *publisher = make(ZMQ_XPUB), *subscriber = make(ZMQ_SUB), *capture = make(ZMQ_PULL);
    void *helm = make(ZMQ_PAIR), *events = make(ZMQ_PAIR);
    SHOW(zmq_socket_monitor(subscriber, "inproc://events", ZMQ_EVENT_HANDSHAKE_SUCCEEDED));
    zmq_connect(events, "inproc://events");
    link_sockets(publisher, ends[0], "inproc://front");
    link_sockets(ends[1], subscriber, "tcp://127.0.0.1:5562");
    link_sockets(ends[2], capture, "inproc://capture");
    link_sockets(ends[3], helm, "inproc://control");
    void *thread = zmq_threadstart(steer, ends);
    zmq_setsockopt(subscriber, ZMQ_SUBSCRIBE, "\7", 1);
    SHOW(receive(events) + receive(publisher));
    send_lent(publisher, 100000, 0);

    /* More items than fit on the library's stack, and the same socket in each. */
    zmq_pollitem_t items[40];
    for (int each = 0; each < 40; each++)
        items[each].socket = subscriber, items[each].events = ZMQ_POLLIN;
    SHOW(zmq_poll(items, 40, -1) > 0);
    SHOW(receive(subscriber) + receive(capture) + receive(capture));
    zmq_send(helm, "TERMINATE", 9, 0);
    zmq_threadclose(thread);
}

static void curve_and_zap(void) {
    char public[41], secret[41];
    void *handler = make(ZMQ_REP), *server = make(ZMQ_ROUTER), *client = make(ZMQ_DEALER);
    zmq_bind(handler, "inproc://zeromq.zap.01");
    zmq_curve_keypair(public, secret);
    set(server, ZMQ_CURVE_SERVER, 1);
    zmq_setsockopt(server, ZMQ_CURVE_SECRETKEY, secret, 41);
    zmq_setsockopt(client, ZMQ_CURVE_SERVERKEY, public, 41);
    zmq_setsockopt(client, ZMQ_CURVE_PUBLICKEY, public, 41);
    zmq_setsockopt(client, ZMQ_CURVE_SECRETKEY, secret, 41);
    link_sockets(server, client, "tcp://127.0.0.1:5563");
    send_lent(client, 70000, 0);
    receive(handler);
    const char *reply[] = {"1.0", "1", "200", "", "joe", ""};
    for (int part = 0; part < 6; part++)
        zmq_send(handler, reply[part], strlen(reply[part]), part < 5 ? ZMQ_SNDMORE : 0);

    /* A property belongs to its message, which outlives the socket. */
    zmq_msg_t name, body;
    zmq_msg_init(&name), zmq_msg_init(&body);
    SHOW(zmq_msg_recv(&name, server, 0) + zmq_msg_recv(&body, server, 0));
    const char *user = zmq_msg_gets(&body, "User-Id");
    zmq_msg_send(&name, server, ZMQ_SNDMORE), send_lent(server, 70000, 0);
    SHOW(receive(client));
    while (opened > 0)
        zmq_close(sockets[--opened]);
    SHOW(strcmp(user, "joe"));
    zmq_msg_close(&body);
}

static void cancel_self(int id, void *timers) { assert(zmq_timers_cancel(timers, id) == 0); }

static void timers_that_change_their_set(void) {
    void *timers = zmq_timers_new();
    for (int count = 0; count < 20; count++)
        zmq_timers_add(timers, count % 2 ? 1 : 1000000, cancel_self, timers);
    usleep(5000);
    SHOW(zmq_timers_execute(timers));
    SHOW(zmq_timers_timeout(timers) > 1000);
    SHOW(zmq_timers_destroy(&timers));
}

int main(int count, char **arguments) {
    assert(count == 2 && zmq_has("fanwire") == (strcmp(arguments[1], "fanwire") == 0));
    run(copies_and_moves);
    run(transports);
    run(undelivered);
    run(proxy_and_monitor);
    run(curve_and_zap);
    run(timers_that_change_their_set);
}
