/* Every function of fanwire.h, with right and wrong arguments. Further settings come from the environment. */

#include <assert.h>
#include <fanwire.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <threads.h>

#define PATIENCE 60000
#define OK(call) expect(call, FANWIRE_OK, "", __LINE__)
#define FAILS(call, status, cause) expect(call, status, cause, __LINE__)

static atomic_int released, jobs;

static void expect(fanwire_status got, fanwire_status wanted, const char *cause, int line) {
    if (got != wanted || !strstr(fanwire_last_error(), cause)) {
        fprintf(stderr, "line %d: status %d, %s\n", line, got, fanwire_last_error());
        exit(1);
    }
}

static bool has_value(const fanwire_message *message, const char *text) {
    return message->size == strlen(text) && memcmp(message->value, text, message->size) == 0;
}

static void release(void *context) {
    free(context);
    released++;
}

static void work(const fanwire_message *job, void *context) {
    assert(!job->is_gap && *(int *)context == 7);
    jobs++;
}

static void answer(const fanwire_message *request, fanwire_request_handle *handle, void *context) {
    assert(*(int *)context == 7);
    if (has_value(request, "fail")) {
        OK(fanwire_fail(handle, "as asked"));
    } else if (!has_value(request, "ignore")) {
        OK(fanwire_reply(handle, request->value, request->size, request->headers, request->header_count));
        FAILS(fanwire_fail(handle, "twice"), FANWIRE_INVALID, "answered already");
    }
}

static void count(uint64_t server, fanwire_status status, const fanwire_message *reply, void *context) {
    assert(status == FANWIRE_OK ? reply->publisher == server : !reply && strstr(fanwire_last_error(), "as asked"));
    ((int *)context)[status != FANWIRE_OK]++;
}

static void *seven(void) {
    int *context = malloc(sizeof *context);
    *context = 7;
    return context;
}

static void mistakes(fanwire_node *node) {
    fanwire_node *none;
    fanwire_receiver *receiver;
    FAILS(fanwire_join(NULL, &none), FANWIRE_INVALID, "cluster is NULL");
    assert(!none && fanwire_id(none) == 0);
    FAILS(fanwire_open("/run/none.toml", NULL, &none), FANWIRE_INVALID, "none.toml");
    FAILS(fanwire_open(NULL, (const char *[]){"clustre=c", NULL}, &none), FANWIRE_INVALID, "did you mean cluster");
    FAILS(fanwire_open(NULL, (const char *[]){"cluster", NULL}, &none), FANWIRE_INVALID, "NAME=VALUE");
    FAILS(fanwire_open(NULL, (const char *[]){"linger=soon", NULL}, &none), FANWIRE_INVALID, "linger");
    FAILS(fanwire_publish(NULL, "t", "", 0), FANWIRE_INVALID, "node is NULL");
    FAILS(fanwire_publish(node, "\xff", "", 0), FANWIRE_INVALID, "not UTF-8");
    FAILS(fanwire_publish(node, "t", NULL, 1), FANWIRE_INVALID, "value is NULL");
    FAILS(fanwire_publish(node, "t", "", -1), FANWIRE_INVALID, "over the limit");
    FAILS(fanwire_publish(node, "t", NULL, 0), FANWIRE_NOT_REGISTERED, "\"t\"");
    FAILS(fanwire_register_pub_with(node, "t", 0, "tcp://a:1"), FANWIRE_INVALID, "multicast");
    FAILS(fanwire_subscribe(node, "px.A*", &(fanwire_sub_options){.pattern = true}, &receiver), FANWIRE_INVALID, "pattern");
    FAILS(fanwire_unregister_sub(node, "t", NULL), FANWIRE_NOT_SUBSCRIBED, "");
    FAILS(fanwire_notify(node, "t", NULL, NULL, seven(), release), FANWIRE_INVALID, "callback is NULL");
    assert(released == 1);
    fanwire_node_free(NULL), fanwire_receiver_free(NULL), fanwire_reply_free(NULL);
}

static void messages(fanwire_node *one, fanwire_node *other) {
    fanwire_receiver *receiver;
    const fanwire_message *message;
    const fanwire_sub_options pattern = {.pattern = true};
    const fanwire_header headers[] = {{.name = "unit", .value = "V"}, {"raw", "\xff\0", 2, true}};
    OK(fanwire_register_pub_with(one, "volts.a", 1, NULL));
    OK(fanwire_publish_with(one, "volts.a", "12", 2, headers, 2, 0));
    /* The value has left its publisher once it has come back, and only then is it sure to be older than a subscription. */
    OK(fanwire_subscribe(one, "volts.a", NULL, &receiver));
    OK(fanwire_recv(receiver, PATIENCE, &message));
    fanwire_receiver_free(receiver);
    OK(fanwire_subscribe(other, "volts.*", &pattern, &receiver));
    OK(fanwire_recv(receiver, PATIENCE, &message));
    assert(!strcmp(message->topic, "volts.a") && has_value(message, "12") && message->is_kept);
    assert(message->publisher == fanwire_id(one) && message->header_count == 2 && !fanwire_find_header(message, "none"));
    assert(!strcmp(fanwire_find_header(message, "unit")->value, "V"));
    assert(message->headers[1].is_bytes && message->headers[1].size == 2 && !memcmp(message->headers[1].value, "\xff", 2));

    /* The other node takes no value of this size. */
    static char large[400000];
    OK(fanwire_publish(one, "volts.a", large, sizeof large));
    OK(fanwire_recv(receiver, PATIENCE, &message));
    assert(message->is_gap && message->lost == 1 && !message->is_open && !message->value);
    FAILS(fanwire_recv(receiver, 0, &message), FANWIRE_TIMEOUT, "");
    FAILS(fanwire_done(receiver), FANWIRE_INVALID, "worker group");
    OK(fanwire_unregister_pub(one, "volts.a"));
    OK(fanwire_unregister_sub(other, "volts.*", &pattern));
    FAILS(fanwire_recv(receiver, -1, &message), FANWIRE_CLOSED, "");
    fanwire_receiver_free(receiver);
}

static void workers(fanwire_node *one, fanwire_node *other) {
    fanwire_receiver *receiver;
    const fanwire_message *job;
    const fanwire_sub_options crew = {.worker_group = "crew"};
    OK(fanwire_subscribe(other, "jobs", &crew, &receiver));
    OK(fanwire_register_pub(one, "jobs"));
    OK(fanwire_wait_for_subscribers(one, "jobs", 1, PATIENCE));
    for (int i = 0; i < 100; i++) OK(fanwire_publish(one, "jobs", &i, sizeof i));
    OK(fanwire_recv(receiver, PATIENCE, &job));
    OK(fanwire_done(receiver));
    OK(fanwire_notify(other, "jobs", &crew, work, seven(), release));
    fanwire_receiver_free(receiver);
    for (int i = 0; i < PATIENCE && jobs < 99; i++) thrd_sleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
}

static void requests(fanwire_node *one, fanwire_node *other) {
    fanwire_message *reply;
    const fanwire_request_options traced = {&(fanwire_header){.name = "trace", .value = "t-1"}, 1, 0};
    OK(fanwire_serve(other, "echo", answer, seven(), release));
    OK(fanwire_request(one, "echo", "hi", 2, &traced, PATIENCE, &reply));
    assert(has_value(reply, "hi") && !strcmp(fanwire_find_header(reply, "trace")->value, "t-1"));
    fanwire_reply_free(reply);
    FAILS(fanwire_request(one, "echo", "fail", 4, NULL, -1, &reply), FANWIRE_HANDLER_FAILED, "as asked");
    FAILS(fanwire_request(one, "echo", "ignore", 6, NULL, -1, &reply), FANWIRE_HANDLER_FAILED, "without an answer");
    int counts[2] = {0, 0};
    OK(fanwire_request_all(one, "echo", "hi", 2, NULL, PATIENCE, count, counts));
    OK(fanwire_request_all(one, "echo", "fail", 4, NULL, PATIENCE, count, counts));
    assert(counts[0] == 1 && counts[1] == 1);
    OK(fanwire_stop_serving(other, "echo"));
    FAILS(fanwire_request(other, "echo", NULL, 0, NULL, PATIENCE, &reply), FANWIRE_NO_SERVER, "echo");
    OK(fanwire_serve(other, "left open", answer, seven(), release));
}

int main(void) {
    fanwire_node *one, *other;
    fanwire_stats stats;
    OK(fanwire_join("c", &one));
    OK(fanwire_open(NULL, (const char *[]){"cluster=c", "max_message_bytes = 300kB", NULL}, &other));
    mistakes(one);
    messages(one, other);
    workers(one, other);
    requests(one, other);
    OK(fanwire_get_stats(other, &stats));
    assert(stats.lost == 1);
    OK(fanwire_close(one, &stats));
    assert(stats.published == 102 && stats.unconfirmed == 0);
    FAILS(fanwire_register_pub(one, "t"), FANWIRE_CLOSED, "closed");
    fanwire_node_free(one);
    fanwire_node_free(other);
    printf("%d jobs, %d contexts released\n", jobs, released);
}
