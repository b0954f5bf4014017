// A market feed in C++. It publishes quotes, answers requests for a symbol's last price, and ends once the desk says so.
// desk.rs is the other half. Both send beacons on every interface, unless their argument is a settings file that says otherwise.

#include <fanwire.h>

#include <cstdint>
#include <iostream>
#include <map>
#include <memory>
#include <mutex>
#include <stdexcept>
#include <string>

namespace {

constexpr int quotes_per_topic = 10'000;
constexpr std::int64_t patience_ms = 30'000;
const std::string topics[] = {"px.IBM.NYSE", "px.KO.NYSE", "px.AAPL.NASDAQ"};

void check(fanwire_status status) {
    if (status != FANWIRE_OK) throw std::runtime_error(fanwire_last_error());
}

// The last price on each topic, in cents. The handler reads it on another thread.
struct Book {
    std::mutex lock;
    std::map<std::string, std::int64_t> prices;
};

void answer(const fanwire_message *request, fanwire_request_handle *handle, void *context) noexcept {
    auto &book = *static_cast<Book *>(context);
    const std::string topic(static_cast<const char *>(request->value), request->size);
    const std::lock_guard guard(book.lock);
    if (const auto found = book.prices.find(topic); found != book.prices.end()) {
        fanwire_reply(handle, &found->second, sizeof found->second, nullptr, 0);
    } else {
        fanwire_fail(handle, ("there is no price for " + topic).c_str());
    }
}

void run(const char *settings_file) {
    Book book;
    fanwire_node *node;
    const char *settings[] = {"name=feed", "overflow=block", settings_file ? nullptr : "cluster=market", nullptr};
    check(fanwire_open(settings_file, settings, &node));
    const std::unique_ptr<fanwire_node, decltype(&fanwire_node_free)> node_owner(node, fanwire_node_free);

    fanwire_receiver *control;
    check(fanwire_subscribe(node, "desk.done", nullptr, &control));
    const std::unique_ptr<fanwire_receiver, decltype(&fanwire_receiver_free)> control_owner(control, fanwire_receiver_free);
    check(fanwire_serve(node, "last", answer, &book, nullptr));
    for (const auto &topic : topics) check(fanwire_register_pub(node, topic.c_str()));
    check(fanwire_wait_for_subscribers(node, topics[0].c_str(), 1, patience_ms));

    const fanwire_header currency = {"currency", "USD", 0, false};
    for (int quote = 0; quote < quotes_per_topic; quote++) {
        for (const auto &topic : topics) {
            const std::int64_t price = 10'000 + quote;
            {
                const std::lock_guard guard(book.lock);
                book.prices[topic] = price;
            }
            check(fanwire_publish_with(node, topic.c_str(), &price, sizeof price, &currency, 1, patience_ms));
        }
    }

    const fanwire_message *done;
    check(fanwire_recv(control, patience_ms, &done));
    fanwire_stats stats;
    check(fanwire_close(node, &stats));
    std::cout << "published " << stats.published << " quotes\n";
}

} // namespace

int main(int argc, char **argv) {
    try {
        run(argc > 1 ? argv[1] : nullptr);
    } catch (const std::exception &error) {
        std::cerr << "feed: " << error.what() << '\n';
        return 1;
    }
}
