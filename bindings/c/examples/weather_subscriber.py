"""Prints twenty readings of one sensor from weather_publisher.py.

fanwire run -- python3 weather_subscriber.py wind
"""

import sys

import zmq

with zmq.Context() as context, context.socket(zmq.SUB) as socket:
    socket.setsockopt(zmq.RCVTIMEO, 20_000)
    socket.connect("epgm://;239.192.1.1:5555")
    socket.setsockopt_string(zmq.SUBSCRIBE, sys.argv[1])
    for _ in range(20):
        print(socket.recv_string())
