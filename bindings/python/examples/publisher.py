"""Publish each line of standard input on a topic: `echo hello | python publisher.py news`."""

import argparse
import sys

import fanwire

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("topic")
parser.add_argument("--broker", help="such as tcp://127.0.0.1:7500; without it, the mesh is used")
arguments = parser.parse_args()

with fanwire.Node("examples", broker=arguments.broker) as node:
    node.register_pub(arguments.topic)
    for line in sys.stdin:
        node.publish(arguments.topic, line.rstrip("\n"))
