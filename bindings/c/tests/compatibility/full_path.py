"""Opens a library by its path, as foreign-function bindings do, and sends one message through it.

Usage: python3 full_path.py PATH [FLAG OF DLOPEN]
"""

import ctypes
import os
import sys

library = ctypes.CDLL(sys.argv[1], sum(getattr(os, flag) for flag in sys.argv[2:]))
library.zmq_ctx_new.restype = library.zmq_socket.restype = ctypes.c_void_p
PAIR = 0
context = ctypes.c_void_p(library.zmq_ctx_new())
sender, receiver = (ctypes.c_void_p(library.zmq_socket(context, PAIR)) for _ in range(2))
library.zmq_bind(receiver, b"inproc://pair")
library.zmq_connect(sender, b"inproc://pair")
library.zmq_send(sender, b"hello", ctypes.c_size_t(5), 0)
buffer = ctypes.create_string_buffer(16)
library.zmq_recv(receiver, buffer, ctypes.c_size_t(16), 0)
print(buffer.value.decode(), library.zmq_has(b"fanwire"))
