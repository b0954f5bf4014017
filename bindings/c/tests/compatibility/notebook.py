"""Starts a Jupyter kernel, and prints what one cell prints."""

from jupyter_client.manager import start_new_kernel

manager, client = start_new_kernel(kernel_name="python3")
reply = client.execute_interactive("import zmq; print(6 * 7, zmq.has('fanwire'))", timeout=30)
assert reply["content"]["status"] == "ok", reply
client.stop_channels()
manager.shutdown_kernel()
