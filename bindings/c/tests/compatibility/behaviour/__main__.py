"""Prints what libzmq's manual promises, as observed. The output must not depend on the library.

Usage: python3 behaviour libzmq|fanwire [SCENARIO...]
"""

import importlib
import os
import sys

import zmq
from support import SCENARIOS

assert zmq.has("fanwire") == (sys.argv[1] == "fanwire")
SUBJECTS = "options late_options patterns subscriptions waiting closing inproc connections access"
for subject in SUBJECTS.split():
    importlib.import_module(subject)

for each in SCENARIOS:
    if each.__name__ in sys.argv[2:] or not sys.argv[2:]:
        for observation in each():
            print(each.__name__, observation, flush=True)
os._exit(0)
