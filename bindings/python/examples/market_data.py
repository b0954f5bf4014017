"""A feed of quotes, sent once by reliable multicast, and two desks that each want some of them.

It stays on this host. Between hosts, name the interface: `epgm://eth0;239.192.1.1:5555`.
"""

import asyncio
import random
import struct

import fanwire

GROUP = "epgm://127.0.0.1;239.192.1.1:5555"
SYMBOLS = ["fx.EURUSD", "fx.USDJPY", "eq.ACME", "eq.GLOBEX"]
ROUNDS = 10_000
QUOTE = struct.Struct("!Qd")


async def feed() -> None:
    async with fanwire.Publisher(bind=GROUP, overflow="block") as publisher:
        await publisher.wait_for_subscribers_async(count=2, timeout=10)
        prices = dict.fromkeys(SYMBOLS, 100.0)
        for number in range(1, ROUNDS + 1):
            for symbol in SYMBOLS:
                prices[symbol] *= random.gauss(1, 0.0001)
                await publisher.send_async(symbol, QUOTE.pack(number, prices[symbol]))


async def desk(prefix: str) -> None:
    symbols = sum(symbol.startswith(prefix) for symbol in SYMBOLS)
    async with fanwire.Subscriber(connect=GROUP, subscribe=prefix, on_gap=print) as subscriber:
        for _ in range(ROUNDS * symbols):
            symbol, quote = await subscriber.recv_async(timeout=10)
            number, price = QUOTE.unpack(quote)
            if number == ROUNDS:
                print(f"{symbol.decode()} closed at {price:.2f} after {number} quotes")


async def main() -> None:
    await asyncio.gather(desk("fx."), desk("eq."), feed())


asyncio.run(main())
