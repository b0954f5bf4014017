/* Prints the outcome of the calls that pyzmq never makes. It must not depend on the library. */

#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <unistd.h>

#include "checks.h"

static void ignore(int signal) {}
static void count_timer(int id, void *count) { ++*(int *)count; }

/* It takes more stack than a thread of Rust's has, and less than one of C's. */
static void count_thread(void *count) {
    volatile char deep[3 << 20];
    for (int at = sizeof deep - 1; at > 0; at -= 2048)
        deep[at] = 0;
    zmq_atomic_counter_inc(count);
    pthread_exit(NULL);
}

/* As in pyzmq, freeing a message uses a socket. */
static void announce(void *data, void *socket) { zmq_send(socket, "freed", 5, 0); }

static void messages(void *context) {
    void *from, *to, *teller, *told;
    char text[8] = "";
    static char large[100000];
    zmq_msg_t one, two;
    link_pair(context, "tcp://127.0.0.1:5555", &from, &to);
    link_pair(context, "inproc://freed", &teller, &told);

    SHOW(zmq_msg_init_data(&one, large, sizeof large, announce, teller));
    SHOW(zmq_msg_init(&two));
    SHOW(zmq_msg_copy(&two, &one));
    SHOW(zmq_msg_get(&two, ZMQ_SHARED));
    SHOW(zmq_msg_data(&two) == large);
    SHOW(zmq_msg_close(&two));
    SHOW(zmq_msg_send(&one, from, ZMQ_SNDMORE));
    SHOW(zmq_msg_size(&one));
    SHOW(zmq_send_const(from, "truncated", 9, 0));
    SHOW(zmq_recvmsg(to, &one, 0));
    SHOW(zmq_msg_more(&one));
    SHOW(zmq_msg_get(&one, ZMQ_SRCFD) > 2);
    SHOW(zmq_msg_set(&one, ZMQ_MORE, 1));
    int64_t more = -1;
    SHOW(zmq_getsockopt(to, ZMQ_RCVMORE, &more, &(size_t){sizeof more}));
    SHOW(more);
    SHOW(zmq_getsockopt(to, ZMQ_LINGER, &more, &(size_t){sizeof more}));
    SHOW(zmq_recv(to, text, 5, 0));
    SHOW(zmq_send(from, "trunc", 5, 0) + zmq_recv(to, text, SIZE_MAX, 0));
    SHOW(strcmp(text, "trunc"));
    SHOW(zmq_recv(told, NULL, 0, 0));
    SHOW(zmq_msg_init_size(&two, 3));
    SHOW(zmq_msg_move(&one, &two));
    SHOW(zmq_sendmsg(from, &one, 0));
    SHOW(zmq_msg_recv(&one, to, 0));
    SHOW(zmq_msg_close(&one));
    SHOW(zmq_msg_close(&one));

    char bytes[sizeof one + 8];
    for (int offset = 0; offset < 8; offset++) {
        zmq_msg_t *unaligned = (void *)(bytes + offset);
        SHOW(zmq_msg_init_size(unaligned, 100) + zmq_msg_send(unaligned, from, 0));
        SHOW(zmq_msg_recv(unaligned, to, 0) + zmq_msg_close(unaligned));
    }
    SHOW(zmq_msg_init_size(&one, SIZE_MAX / 4));

    struct iovec pieces[] = {{"ab", 2}, {"cde", 3}}, taken[4];
    size_t count = 4;
    SHOW(zmq_sendiov(from, pieces, 2, ZMQ_SNDMORE));
    SHOW(zmq_recviov(to, taken, &count, 0));
    SHOW(memcmp(taken[1].iov_base, "cde", 3));
    free(taken[0].iov_base), free(taken[1].iov_base);

    int ends[2];
    assert(pipe(ends) == 0 && write(ends[1], "x", 1) == 1);
    zmq_pollitem_t items[] = {{to, 0, ZMQ_POLLIN | ZMQ_POLLOUT}, {NULL, ends[0], ZMQ_POLLIN}};
    SHOW(zmq_poll(items, 2, -1));
    SHOW(items[0].revents * 10 + items[1].revents);
    items[0].events = ZMQ_POLLIN;
    SHOW(zmq_poll(items, 1, 5));

    struct itimerval often = {{0, 20000}, {0, 20000}}, never = {{0}};
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL);
    setitimer(ITIMER_REAL, &often, NULL);
    SHOW(zmq_recv(to, text, 1, 0));
    SHOW(zmq_poll(items, 1, -1));
    setitimer(ITIMER_REAL, &never, NULL);

    SHOW(zmq_ctx_shutdown(context));
    SHOW(zmq_recv(to, text, 1, 0));
    SHOW(zmq_socket(context, ZMQ_PUB) ? 0 : -1);
    SHOW(zmq_close(from) + zmq_close(to) + zmq_close(teller) + zmq_close(told));
}

static void wrong_pointers(void *context) {
    SHOW(zmq_send(NULL, "", 0, 0));
    SHOW(zmq_close(NULL));
    SHOW(zmq_ctx_term(NULL));
    SHOW(zmq_socket(NULL, ZMQ_PUB) ? 0 : -1);
    SHOW(zmq_socket(context, 99) ? 0 : -1);
    SHOW(zmq_proxy(NULL, NULL, NULL));
    SHOW(zmq_poll(NULL, 1, 0));
    SHOW(zmq_ctx_set(context, ZMQ_MAX_SOCKETS, 0));
    SHOW(zmq_timers_timeout(NULL));
    void *not_timers = calloc(1, 64), *kept = not_timers;
    SHOW(zmq_timers_destroy(&not_timers));
    SHOW(not_timers == kept);
    free(kept);
}

/* Only a null pointer turns security off. */
static void empty_values(void *context) {
    void *socket = zmq_socket(context, ZMQ_DEALER);
    SHOW(zmq_setsockopt(socket, ZMQ_PLAIN_USERNAME, "joe", 3));
    SHOW(zmq_setsockopt(socket, ZMQ_PLAIN_PASSWORD, "", 0));
    SHOW(number(socket, ZMQ_MECHANISM));
    SHOW(zmq_setsockopt(socket, ZMQ_PLAIN_PASSWORD, NULL, 0));
    SHOW(number(socket, ZMQ_MECHANISM));
    SHOW(zmq_setsockopt(socket, ZMQ_TCP_ACCEPT_FILTER, "", 0));
    SHOW(zmq_setsockopt(socket, ZMQ_TCP_ACCEPT_FILTER, NULL, 0));

    char name[] = "xxxxxxx";
    SHOW(zmq_setsockopt(socket, ZMQ_ROUTING_ID, "abc", 3));
    SHOW(zmq_getsockopt(socket, ZMQ_ROUTING_ID, name, &(size_t){sizeof name}));
    SHOW(strlen(name));
    zmq_close(socket);
}

static void utilities(void) {
    int fired = 0;
    void *timers = zmq_timers_new(), *counter = zmq_atomic_counter_new();
    void *watch = zmq_stopwatch_start();
    SHOW(zmq_timers_timeout(timers) < 0);
    int id = zmq_timers_add(timers, 100000, count_timer, &fired);
    SHOW(zmq_timers_execute(timers) + fired);
    SHOW(zmq_timers_set_interval(timers, id, 1));
    usleep(5000);
    SHOW(zmq_timers_timeout(timers));
    SHOW(zmq_timers_execute(timers));
    SHOW(fired);
    SHOW(zmq_timers_reset(timers, id + 1));
    SHOW(zmq_timers_cancel(timers, id));
    SHOW(zmq_timers_cancel(timers, id));
    SHOW(zmq_timers_destroy(&timers));
    SHOW(zmq_stopwatch_intermediate(watch) >= 5000);
    SHOW(zmq_stopwatch_stop(watch) >= 5000);

    zmq_atomic_counter_set(counter, 1);
    zmq_threadclose(zmq_threadstart(count_thread, counter));
    SHOW(zmq_atomic_counter_value(counter));
    SHOW(zmq_atomic_counter_dec(counter));
    SHOW(zmq_atomic_counter_dec(counter));
    zmq_atomic_counter_destroy(&counter);

    char public[41], secret[41], derived[41];
    unsigned char bytes[8];
    SHOW(zmq_curve_keypair(public, secret) + zmq_curve_public(derived, secret));
    SHOW(strcmp(public, derived));
    SHOW(zmq_z85_decode(bytes, "HelloWorld") ? bytes[0] : -1);
    SHOW(zmq_z85_decode(bytes, "Hello~orld") ? 0 : -1);
    SHOW(zmq_z85_encode(derived, bytes, 3) ? 0 : -1);
    printf("%s; %s\n", zmq_strerror(EFSM), zmq_strerror(ETERM));
}

int main(int count, char **arguments) {
    assert(count == 2 && zmq_has("fanwire") == (strcmp(arguments[1], "fanwire") == 0));
    void *context = zmq_init(1);
    wrong_pointers(context);
    empty_values(context);
    utilities();
    messages(context);
    SHOW(zmq_term(context));
}
