"""A base sends commands to two rovers, and a group of workers looks at their cameras' frames.

Usage: fleet.py [SETTINGS_FILE]

Each node would be a process on a host of its own.
"""

import queue
import sys
import threading
from contextlib import ExitStack

import fanwire
import numpy

SHAPE = (480, 640)
FRAMES = 20
PATIENCE = 30.0


def join(name: str) -> fanwire.Node:
    if sys.argv[1:]:
        return fanwire.Node.from_config(sys.argv[1], name=name)
    return fanwire.Node("fleet", name=name)


def start_rover(node: fanwire.Node, name: str) -> None:
    topic = f"camera.{name}.front"
    node.register_pub(topic)

    def film(request: fanwire.TopicMessage) -> str:
        if (count := int(request.value)) > FRAMES:
            raise fanwire.HandlerError(f"{name} takes at most {FRAMES} frames")
        node.wait_for_subscribers(topic, timeout=PATIENCE)
        for brightness in range(count):
            frame = node.loan(SHAPE[0] * SHAPE[1])
            numpy.frombuffer(memoryview(frame), numpy.uint8).fill(brightness)
            node.publish(topic, frame, headers={"shape": "x".join(map(str, SHAPE))})
        return f"{name} has taken {count} frames"

    node.serve(f"{name}.film", film)
    node.serve("status", lambda _: f"{name} is ready")


def start_worker(node: fanwire.Node, results: "queue.Queue[tuple[str, int]]") -> None:
    frames = node.receiver("camera.*.front", pattern=True, worker_group="vision")

    def work() -> None:
        while True:
            try:
                message = frames.recv(copy=False)
            except fanwire.ClosedError:
                return
            shape = [int(side) for side in message.headers["shape"].split("x")]
            image = numpy.frombuffer(message.value, numpy.uint8).reshape(shape)
            results.put((message.topic, int(image.mean())))

    threading.Thread(target=work, daemon=True).start()


def main() -> None:
    rovers = ["rover1", "rover2"]
    results: queue.Queue[tuple[str, int]] = queue.Queue()
    with ExitStack() as nodes:
        for name in rovers:
            start_rover(nodes.enter_context(join(name)), name)
        for _ in range(3):
            start_worker(nodes.enter_context(join("worker")), results)
        base = nodes.enter_context(join("base"))

        base.wait_for_servers("status", len(rovers), timeout=PATIENCE)
        replies = base.request_all("status", timeout=PATIENCE).values()
        for status in sorted(it.value for it in replies if not isinstance(it, fanwire.Error)):
            print(status.decode())
        for name in rovers:
            print(base.request(f"{name}.film", str(FRAMES), timeout=PATIENCE).value.decode())
        try:
            base.request("rover1.film", "1000", timeout=PATIENCE)
        except fanwire.HandlerError as error:
            print(f"refused: {error}")

        seen = {results.get(timeout=PATIENCE) for _ in range(FRAMES * len(rovers))}
        print(f"the workers have looked at {len(seen)} different frames")


if __name__ == "__main__":
    main()
