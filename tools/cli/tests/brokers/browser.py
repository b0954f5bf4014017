"""Opens the example page in headless Chromium, and prints what it shows once it has some rows or is refused.

Usage: browser.py PORT QUERY ROWS
"""

import functools
import http.server
import json
import os
import pathlib
import subprocess
import sys
import threading
import time

port, query, rows = sys.argv[1:]
examples = pathlib.Path(__file__).parents[2] / "examples"
handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=examples)
server = http.server.ThreadingHTTPServer(("127.0.0.1", int(port)), handler)
threading.Thread(target=server.serve_forever, daemon=True).start()

# Chromium reads its debugging protocol from descriptor 3, and answers on 4. Its sandbox does not start as root.
command = f"""exec chromium --headless --no-sandbox --disable-gpu --disable-background-networking \
    --user-data-dir=/run/profile-{port} --remote-debugging-pipe 3<&0 4>&1 >&2"""
environment = {**os.environ, "HOME": "/run"}
pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
browser = subprocess.Popen(command, shell=True, env=environment, **pipes)


def call(method, session=None, **parameters):
    request = {"id": 1, "method": method, "params": parameters}
    request |= {"sessionId": session} if session else {}
    browser.stdin.write(json.dumps(request).encode() + b"\0")
    while True:
        reply = json.loads(b"".join(iter(lambda: browser.stdout.read(1).strip(b"\0"), b"")))
        if "id" in reply:
            return reply.get("result", {})


LOOK = """({
    state: document.getElementById("state").textContent,
    rows: [...document.querySelectorAll("tbody tr")].map(row => [...row.cells].slice(0, 2).map(it => it.textContent)),
    markup: document.querySelectorAll("td *").length,
})"""
try:
    page = call("Target.createTarget", url=f"http://127.0.0.1:{port}/dashboard.html?{query}")
    session = call("Target.attachToTarget", **page, flatten=True)["sessionId"]
    for _ in range(600):
        reply = call("Runtime.evaluate", session, expression=LOOK, returnByValue=True)
        shown = reply.get("result", {}).get("value")
        if shown and (len(shown["rows"]) >= int(rows) or "Not connected" in shown["state"]):
            print(shown["state"][:13], shown["rows"], shown["markup"])
            break
        time.sleep(0.05)
finally:
    browser.terminate()
    browser.wait()
