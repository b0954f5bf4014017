/* One end of a run, written against libzmq. Each message carries its number, which is checked.
 *
 * Usage: worker libzmq|fanwire SOCKETS serve|measure ENDPOINT SIZE SECONDS
 *
 * SOCKETS is a variant of CSockets in workload.rs. */

#define ZMQ_BUILD_DRAFT_API
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>
#include <zmq.h>

#define CHECK(condition)                                                                           \
    if (!(condition)) {                                                                            \
        fprintf(stderr, "failed: %s (%s)\n", #condition, zmq_strerror(zmq_errno()));               \
        exit(1);                                                                                   \
    }

static const double WARM_UP = 0.15, TIMEOUT = 30;
/* The clock is read once in so many messages. A sender numbers each one RING sends ahead, since
 * copying bytes that were only just written stalls the processor. */
enum { BATCH = 1024, RING = 8, LARGEST = 512, SAMPLES = 1 << 22, POLLED = 1000 };
/* The server's pair from libzmq's manual, which is no secret. */
static const char PUBLIC[] = "rq:rM>}U?@Lns47E1%kR.o@n%FcmmsL/@{H8]yf7";
static const char SECRET[] = "JTKVSB%%)wK0E.X)V>+}o?pNmC{O&4W4b!Ni{Lh6";

static void *socket, *poller, *polled[POLLED];
static int size, type, is_udp;
static double duration;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static void set(int option, int value) { CHECK(!zmq_setsockopt(socket, option, &value, sizeof value)); }
static void set_key(int option, const char *key) { CHECK(!zmq_setsockopt(socket, option, key, 41)); }

static void send_next(void) {
    static uint64_t ring[RING][LARGEST / 8] = {{0}, {1}, {2}, {3}, {4}, {5}, {6}, {7}}, sent;
    uint64_t *message = ring[sent++ % RING];
    if (type == ZMQ_RADIO) {
        zmq_msg_t part;
        CHECK(!zmq_msg_init_buffer(&part, message, size) && !zmq_msg_set_group(&part, "group"));
        CHECK(zmq_msg_send(&part, socket, 0) == size);
    } else {
        CHECK(zmq_send(socket, message, size, 0) == size);
    }
    message[0] += RING;
}

/* A subscriber joins a running stream, so the first number may be any. UDP may skip some. */
static void receive_next(void) {
    static uint64_t message[LARGEST / 8], expected;
    CHECK(zmq_recv(socket, message, sizeof message, 0) == size);
    CHECK(message[0] == expected || expected == 0 || (is_udp && message[0] > expected));
    expected = message[0] + 1;
}

static void echo(void) {
    if (type != ZMQ_SERVER) return receive_next(), send_next();
    zmq_msg_t part;
    CHECK(!zmq_msg_init(&part) && zmq_msg_recv(&part, socket, 0) == size);
    CHECK(zmq_msg_send(&part, socket, 0) == size);
}

static void ask(void) {
    static size_t turn;
    zmq_poller_event_t event;
    if (poller) socket = polled[turn++ % POLLED];
    send_next();
    if (poller) CHECK(zmq_poller_wait(poller, &event, -1) >= 0 && event.socket == socket);
    receive_next();
}

/* Returns the steps a second. */
static double repeat(void (*step)(void), double seconds) {
    step();
    double start = now(), count = 0;
    for (; now() < start + seconds; count += BATCH)
        for (int index = 0; index < BATCH; index++) step();
    return count / (now() - start);
}

static int compare(const void *one, const void *other) {
    return (*(double *)one > *(double *)other) - (*(double *)one < *(double *)other);
}

static void time_round_trips(void) {
    static double samples[SAMPLES];
    size_t count = 0;
    for (int index = 0; index < POLLED; index++) ask();
    for (double from = now() + WARM_UP, start = 0; start < from + duration && count < SAMPLES;) {
        start = now();
        ask();
        if (start >= from) samples[count++] = (now() - start) * 1e6;
    }
    qsort(samples, count, sizeof *samples, compare);
    printf("{\"p50\": %f, \"p99\": %f}\n", samples[count / 2], samples[count * 99 / 100]);
}

static void secure(int server) {
    char public[41], secret[41];
    CHECK(!zmq_curve_keypair(public, secret));
    if (server) return set(ZMQ_CURVE_SERVER, 1), set_key(ZMQ_CURVE_SECRETKEY, SECRET);
    set_key(ZMQ_CURVE_SERVERKEY, PUBLIC);
    set_key(ZMQ_CURVE_PUBLICKEY, public), set_key(ZMQ_CURVE_SECRETKEY, secret);
}

static void fill_poller(void *context, const char *endpoint) {
    CHECK(poller = zmq_poller_new());
    for (int index = 0; index < POLLED; index++) {
        CHECK(polled[index] = zmq_socket(context, type));
        CHECK(!zmq_connect(polled[index], endpoint));
        CHECK(!zmq_poller_add(poller, polled[index], NULL, ZMQ_POLLIN));
    }
}

int main(int count, char **arguments) {
    CHECK(count == 7 && zmq_has("fanwire") == !strcmp(arguments[1], "fanwire"));
    const char *sockets = arguments[2], *endpoint = arguments[4];
    int serves = !strcmp(arguments[3], "serve"), shares = !strcmp(sockets, "SharedPoller");
    int polls = shares || !strcmp(sockets, "Poller");
    int asks = polls || !strcmp(sockets, "Request"), pushes = !strcmp(sockets, "Pipeline");
    is_udp = !strcmp(sockets, "Udp");
    int has_groups = is_udp || !strcmp(sockets, "Radio");
    size = atoi(arguments[5]), duration = atof(arguments[6]);
    CHECK(size >= 8 && size <= LARGEST);

    struct rlimit files;
    CHECK(!getrlimit(RLIMIT_NOFILE, &files));
    files.rlim_cur = files.rlim_max;
    CHECK(!setrlimit(RLIMIT_NOFILE, &files));

    int types[][2] = {{ZMQ_SUB, ZMQ_PUB}, {ZMQ_PULL, ZMQ_PUSH}, {ZMQ_REQ, ZMQ_REP}, {ZMQ_DISH, ZMQ_RADIO}};
    type = types[pushes + 2 * asks + 3 * has_groups][serves];
    if (shares) type = serves ? ZMQ_SERVER : ZMQ_CLIENT;
    void *context = zmq_ctx_new();
    CHECK(socket = zmq_socket(context, type));
    set(ZMQ_BACKLOG, 2 * POLLED);
    set(ZMQ_SNDHWM, 10000), set(ZMQ_RCVHWM, 10000);
    if (type == ZMQ_PUB || type == ZMQ_RADIO) set(ZMQ_XPUB_NODROP, 1);
    if (type == ZMQ_SUB) CHECK(!zmq_setsockopt(socket, ZMQ_SUBSCRIBE, "", 0));
    if (!strcmp(sockets, "Curve")) secure(serves);
    if (type == ZMQ_DISH) CHECK(!zmq_join(socket, "group"));
    /* On UDP it is the receiver that binds. */
    CHECK(!(serves != is_udp ? zmq_bind : zmq_connect)(socket, endpoint));
    if (polls && !serves) fill_poller(context, endpoint);

    setlinebuf(stdout);
    puts("ready");
    if (serves) {
        puts("{}");
        repeat(asks ? echo : send_next, duration + TIMEOUT);
    } else if (asks) {
        time_round_trips();
    } else {
        repeat(receive_next, WARM_UP);
        printf("{\"rate\": %f}\n", repeat(receive_next, duration) / 1e6);
    }
}
