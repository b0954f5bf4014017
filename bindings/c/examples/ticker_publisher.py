"""Multicasts a counter over raw PGM for up to a minute. It needs CAP_NET_RAW.

fanwire run -- python3 ticker_publisher.py
"""

import time

import zmq

with zmq.Context() as context, context.socket(zmq.PUB) as socket:
    socket.bind("pgm://239.0.0.1:7000")
    print("publishing", flush=True)
    for tick in range(6000):
        socket.send_string(f"tick {tick}")
        time.sleep(0.01)
