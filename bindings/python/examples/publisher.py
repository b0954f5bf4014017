"""Publish each line of standard input on a topic: `echo hello | python publisher.py news`."""

import argparse
import sys

import fanwire

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("topic")
parser.add_argument("--config", default="", help="a settings file, such as for a key or seeds")
parser.add_argument("--broker", help="such as tcp://127.0.0.1:7500; without it, the mesh is used")
arguments = parser.parse_args()

cluster = None if arguments.config else "examples"
with fanwire.Node.from_config(arguments.config, cluster=cluster, broker=arguments.broker) as node:
    node.register_pub(arguments.topic)
    for line in sys.stdin:
        node.publish(arguments.topic, line.rstrip("\n"))
