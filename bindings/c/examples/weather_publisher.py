"""Multicasts readings across routers for up to a minute, from the interface with this address.

fanwire run -- python3 weather_publisher.py 192.168.1.101
"""

import sys
import time

import zmq

with zmq.Context() as context, context.socket(zmq.PUB) as socket:
    socket.setsockopt(zmq.RATE, 10_000)
    socket.setsockopt(zmq.RECOVERY_IVL, 100)
    socket.setsockopt(zmq.MULTICAST_HOPS, 8)
    socket.bind(f"epgm://{sys.argv[1]};239.192.1.1:5555")
    print("publishing", flush=True)
    for number in range(6000):
        for sensor in ("wind", "rain"):
            socket.send_string(f"{sensor} {number}")
        time.sleep(0.01)
