"""Print what is published on a topic: `python subscriber.py news`."""

import argparse
import contextlib
import itertools
import sys

import fanwire

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("topic")
parser.add_argument("--config", default="", help="a settings file, such as for a key or seeds")
parser.add_argument("--broker", help="such as tcp://127.0.0.1:7500; without it, the mesh is used")
parser.add_argument("--count", type=int, help="end after so many messages")
arguments = parser.parse_args()

cluster = None if arguments.config else "examples"
with fanwire.Node.from_config(arguments.config, cluster=cluster, broker=arguments.broker) as node:
    receiver = node.receiver(arguments.topic)
    print("listening", file=sys.stderr)
    with contextlib.suppress(KeyboardInterrupt):
        for message in itertools.islice(receiver, arguments.count):
            print(message.value.decode(errors="backslashreplace"), flush=True)
