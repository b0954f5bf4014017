"""Prints twenty messages of ticker_publisher.py, on the same host or another.

fanwire run -- python3 ticker_subscriber.py
"""

import zmq

with zmq.Context() as context, context.socket(zmq.SUB) as socket:
    socket.setsockopt(zmq.RCVTIMEO, 20_000)
    socket.connect("pgm://239.0.0.1:7000")
    socket.setsockopt_string(zmq.SUBSCRIBE, "")
    for _ in range(20):
        print(socket.recv_string())
