/* Prints the outcome of the draft API's calls. It must not depend on the library. */

#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#include "checks.h"

static void *context;

static void *make(int type) {
    void *socket = zmq_socket(context, type);
    assert(zmq_setsockopt(socket, ZMQ_LINGER, &(int){0}, sizeof(int)) == 0);
    return socket;
}

static void poller(void) {
    void *poller = zmq_poller_new(), *server = make(ZMQ_SERVER), *client = make(ZMQ_CLIENT);
    zmq_poller_event_t events[3];
    int pipe_ends[2];
    assert(pipe(pipe_ends) == 0);
    link_sockets(server, client, "tcp://127.0.0.1:5555");
    SHOW(zmq_poller_wait(poller, events, -1));
    SHOW(zmq_poller_add(poller, server, &server, ZMQ_POLLIN));
    SHOW(zmq_poller_add(poller, server, NULL, ZMQ_POLLIN));
    SHOW(zmq_poller_add_fd(poller, pipe_ends[0], NULL, ZMQ_POLLIN));
    SHOW(zmq_poller_size(poller));
    SHOW(zmq_poller_wait(poller, events, 10));
    SHOW(zmq_send(client, "a", 1, ZMQ_SNDMORE));
    SHOW(zmq_send(client, "a", 1, 0));
    SHOW(zmq_poller_wait(poller, events, -1));
    SHOW(events[0].socket == server && events[0].user_data == &server);
    SHOW(write(pipe_ends[1], "a", 1));
    SHOW(zmq_poller_wait_all(poller, events, 3, -1));
    SHOW(zmq_poller_modify(poller, server, 0));
    SHOW(zmq_poller_wait_all(poller, events, 3, -1));
    SHOW(events[0].fd == pipe_ends[0]);
    SHOW(zmq_poller_remove(poller, client));
    SHOW(zmq_poller_remove(poller, server));
    SHOW(zmq_poller_destroy(&poller));
    SHOW(poller == NULL);
    SHOW(number(server, ZMQ_THREAD_SAFE));
    SHOW(zmq_getsockopt(server, ZMQ_FD, pipe_ends, &(size_t){sizeof(int)}));
    zmq_close(server), zmq_close(client);
}

static void *shut_down(void *own) {
    usleep(20000), zmq_ctx_shutdown(own);
    return NULL;
}

/* Fanwire waits for this many sockets in another way. */
static void large_poller(const char *format, int type) {
    enum { COUNT = 40 };
    void *own = zmq_ctx_new(), *poller = zmq_poller_new(), *near[COUNT], *far[COUNT];
    zmq_poller_event_t events[COUNT];
    char endpoint[40];
    zmq_ctx_set(own, ZMQ_BLOCKY, 0);
    for (long at = 0; at < COUNT; at++) {
        near[at] = zmq_socket(own, type), far[at] = zmq_socket(own, type);
        sprintf(endpoint, format, 5600 + at), link_sockets(near[at], far[at], endpoint);
        zmq_poller_add(poller, near[at], (void *)at, ZMQ_POLLIN);
    }
    SHOW(zmq_poller_wait(poller, events, 10));
    for (int turn = 0; turn < 10 * COUNT; turn++) {
        long at = turn * 7 % COUNT;
        zmq_send(far[at], "a", 1, 0), zmq_send(far[at], "b", 1, 0);
        for (int left = 2; left > 0; left--) {
            assert(zmq_poller_wait(poller, events, format[0] == 'i' ? 0 : -1) >= 0);
            assert(zmq_poller_wait_all(poller, events, COUNT, 0) == 1 && events[0].user_data == (void *)at);
            assert(zmq_recv(near[at], NULL, 0, ZMQ_DONTWAIT) == 1);
        }
    }
    SHOW(zmq_poller_modify(poller, near[3], ZMQ_POLLOUT));
    SHOW(zmq_poller_wait_all(poller, events, COUNT, 0));
    SHOW(zmq_poller_remove(poller, near[3]));
    SHOW(zmq_send(far[3], "a", 1, 0));
    SHOW(zmq_poller_wait(poller, events, 30));
    pthread_t thread;
    pthread_create(&thread, NULL, shut_down, own);
    SHOW(zmq_poller_wait(poller, events, -1));
    pthread_join(thread, NULL), zmq_poller_destroy(&poller);
    for (int at = 0; at < COUNT; at++) zmq_close(near[at]), zmq_close(far[at]);
    SHOW(zmq_ctx_term(own));
}

enum { SIGNALS = 2000 };

/* Asks for the socket's events after each send, which reads what has come and so takes the news from the poller. */
static void *ask_and_peek(void *pair) {
    void **ends = pair;
    for (int count = 0; count < SIGNALS; count++) {
        int events;
        assert(zmq_send(ends[1], "a", 1, 0) == 1);
        for (int peek = 0; peek < count % 20; peek++)
            assert(zmq_getsockopt(ends[0], ZMQ_EVENTS, &events, &(size_t){sizeof events}) == 0);
        assert(zmq_recv(ends[1], NULL, 0, 0) == 1);
    }
    return NULL;
}

/* A poller of many thread-safe sockets misses nothing while another thread uses one of them. */
static void poller_beside_a_thread(void) {
    enum { COUNT = 40 };
    void *poller = zmq_poller_new(), *polled[COUNT], *ends[2] = {NULL, make(ZMQ_CHANNEL)};
    zmq_poller_event_t event;
    for (int at = 0; at < COUNT; at++)
        zmq_poller_add(poller, ends[0] = polled[at] = make(ZMQ_CHANNEL), NULL, ZMQ_POLLIN);
    link_sockets(ends[0], ends[1], "tcp://127.0.0.1:5599");
    pthread_t thread;
    pthread_create(&thread, NULL, ask_and_peek, ends);
    for (int count = 0; count < SIGNALS; count++) {
        assert(zmq_poller_wait(poller, &event, -1) >= 0 && event.socket == ends[0]);
        assert(zmq_recv(ends[0], NULL, 0, ZMQ_DONTWAIT) == 1 && zmq_send(ends[0], "b", 1, 0) == 1);
    }
    pthread_join(thread, NULL), zmq_poller_destroy(&poller), zmq_close(ends[1]);
    for (int at = 0; at < COUNT; at++) zmq_close(polled[at]);
}

static void ignore(int signal) {}

/* A signal that is pending, and that the mask lets through, ends the wait. */
static void masked_poll(void) {
    zmq_pollitem_t item = {make(ZMQ_PULL), 0, ZMQ_POLLIN};
    sigset_t none, one;
    sigemptyset(&none), sigemptyset(&one), sigaddset(&one, SIGUSR1);
    signal(SIGUSR1, ignore), pthread_sigmask(SIG_BLOCK, &one, NULL), raise(SIGUSR1);
    SHOW(zmq_ppoll(&item, 1, 10, &one));
    SHOW(zmq_ppoll(&item, 1, -1, &none));
    zmq_close(item.socket);
}

enum { THREADS = 4, EACH = 5000 };

static void *scatter(void *socket) {
    for (long value = 1; value <= EACH; value++) assert(zmq_send(socket, &value, 8, 0) == 8);
    return NULL;
}

static void *gather(void *socket) {
    long sum = 0, value;
    for (int count = 0; count < EACH; count++, sum += value) assert(zmq_recv(socket, &value, 8, 0) == 8);
    return (void *)sum;
}

static void shared_between_threads(const char *endpoint) {
    void *sockets[] = {make(ZMQ_SCATTER), make(ZMQ_GATHER)}, *part;
    pthread_t threads[2 * THREADS];
    long sum = 0;
    link_sockets(sockets[0], sockets[1], endpoint);
    for (int at = 0; at < 2 * THREADS; at++)
        pthread_create(&threads[at], NULL, at % 2 ? gather : scatter, sockets[at % 2]);
    for (int at = 0; at < 2 * THREADS; at++) pthread_join(threads[at], &part), sum += (long)part;
    SHOW(sum);
    zmq_close(sockets[0]), zmq_close(sockets[1]);
}

static void groups(void) {
    void *dish = make(ZMQ_DISH), *radio = make(ZMQ_RADIO);
    char too_long[257] = {0};
    memset(too_long, 'x', 256);
    SHOW(zmq_join(dish, "a"));
    SHOW(zmq_join(dish, "a"));
    SHOW(zmq_join(dish, too_long));
    SHOW(zmq_join(radio, "a"));
    SHOW(zmq_leave(dish, "b"));
    SHOW(zmq_leave(dish, "a"));
    SHOW(zmq_bind(radio, "udp://127.0.0.1:5557"));
    SHOW(zmq_send(dish, "a", 1, 0));
    zmq_close(dish), zmq_close(radio);
}

static void hello_and_goodbye(void) {
    void *router = make(ZMQ_ROUTER), *dealer = make(ZMQ_DEALER);
    char text[16];
    SHOW(zmq_setsockopt(router, ZMQ_DISCONNECT_MSG, "goodbye", 7));
    SHOW(zmq_setsockopt(dealer, ZMQ_HELLO_MSG, "hello", 5));
    SHOW(zmq_setsockopt(dealer, ZMQ_ROUTING_ID, "id", 2));
    link_sockets(router, dealer, "tcp://127.0.0.1:5558");
    for (int part = 0; part < 4; part++) {
        if (part == 2) {
            SHOW(zmq_socket_get_peer_state(router, "id", 2));
            SHOW(zmq_socket_get_peer_state(router, "no", 2));
            zmq_close(dealer);
        }
        printf("%.*s\n", zmq_recv(router, text, sizeof text, 0), text);
    }
    zmq_close(router);
}

static void *run_proxy(void *control) {
    void *in = make(ZMQ_PULL), *out = make(ZMQ_PUSH);
    long outcome = zmq_proxy_steerable(in, out, NULL, control);
    zmq_close(in), zmq_close(out);
    return (void *)outcome;
}

static void steered_by_requests(void) {
    void *control = make(ZMQ_REP), *asker = make(ZMQ_REQ), *outcome;
    pthread_t thread;
    link_sockets(control, asker, "inproc://control");
    pthread_create(&thread, NULL, run_proxy, control);
    const char *commands[] = {"PAUSE", "RESUME", "TERMINATE"};
    for (int at = 0; at < 3; at++) {
        zmq_send(asker, commands[at], strlen(commands[at]), 0);
        SHOW(zmq_recv(asker, NULL, 0, 0));
    }
    pthread_join(thread, &outcome);
    SHOW(outcome);
    zmq_close(control), zmq_close(asker);
}

static void *poll_for_ever(void *socket) {
    zmq_poll(&(zmq_pollitem_t){socket, 0, ZMQ_POLLIN}, 1, -1);
    return NULL;
}

static void *receive_for_ever(void *socket) {
    zmq_recv(socket, NULL, 0, 0);
    return NULL;
}

static void cancelled(void *(*wait)(void *)) {
    void *socket = make(ZMQ_PULL), *outcome;
    pthread_t thread;
    pthread_create(&thread, NULL, wait, socket);
    usleep(20000), pthread_cancel(thread), pthread_join(thread, &outcome);
    SHOW(outcome == PTHREAD_CANCELED);
    SHOW(zmq_close(socket));
}

static void context_options(void) {
    void *own = zmq_ctx_new();
    char name[16] = "";
    SHOW(zmq_ctx_set(own, ZMQ_MAX_SOCKETS, 65536));
    SHOW(zmq_ctx_set(own, ZMQ_THREAD_AFFINITY_CPU_ADD, 0));
    SHOW(zmq_ctx_set(own, ZMQ_THREAD_AFFINITY_CPU_REMOVE, 1));
    SHOW(zmq_ctx_set(own, ZMQ_THREAD_AFFINITY_CPU_REMOVE, 0));
    SHOW(zmq_ctx_set_ext(own, ZMQ_THREAD_NAME_PREFIX, "desk", 5));
    SHOW(zmq_ctx_get_ext(own, ZMQ_THREAD_NAME_PREFIX, name, &(size_t){sizeof name}));
    puts(name);
    SHOW(zmq_ctx_set(own, ZMQ_THREAD_PRIORITY, 0));
    SHOW(zmq_close(zmq_socket(own, ZMQ_PUB)));
    SHOW(zmq_ctx_term(own));
}

int main(int count, char **arguments) {
    assert(count == 2 && zmq_has("fanwire") == (strcmp(arguments[1], "fanwire") == 0));
    alarm(60);
    context = zmq_ctx_new();
    poller();
    large_poller("inproc://%ld", ZMQ_PAIR);
    large_poller("tcp://127.0.0.1:%ld", ZMQ_PAIR);
    large_poller("inproc://%ld", ZMQ_CHANNEL);
    large_poller("tcp://127.0.0.1:%ld", ZMQ_CHANNEL);
    poller_beside_a_thread();
    masked_poll();
    shared_between_threads("inproc://shared");
    shared_between_threads("tcp://127.0.0.1:5556");
    groups();
    hello_and_goodbye();
    steered_by_requests();
    cancelled(poll_for_ever);
    cancelled(receive_for_ever);
    context_options();
    SHOW(zmq_ctx_term(context));
}
