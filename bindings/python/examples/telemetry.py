"""A fleet's telemetry. Vans report and take orders, and a dashboard follows them with asyncio.

Usage: telemetry.py SETTINGS_FILE

The file says `cluster = "fleet"` for the mesh, and adds `broker = "tcp://HOST:PORT"` for a broker.
"""

import asyncio
import json
import subprocess
import sys
from collections.abc import Callable

import fanwire

VANS = ["van-1", "van-2", "van-3"]


def van(settings: str, name: str) -> None:
    with fanwire.Node.from_config(settings, name=name) as node:
        orders = node.receiver(f"orders/{name}")
        for kind in "battery", "position":
            node.register_pub(f"vans/{name}/{kind}", keep_last=1)
        node.publish(f"vans/{name}/battery", "87")
        for step in range(600):
            node.publish(f"vans/{name}/position", json.dumps([step, 0]))
            if fanwire.poll([orders], timeout=0.05) and orders.recv().value == b"park":
                return


class Dashboard:
    def __init__(self, node: fanwire.Node) -> None:
        self.node = node
        self.latest: dict[str, object] = {}
        self.gone: dict[str, str] = {}
        self.changed = asyncio.Condition()

    async def read(self) -> None:
        async for message in self.node.receiver("vans/", prefix=True):
            async with self.changed:
                self.latest[message.topic] = json.loads(message.value)
                self.changed.notify_all()

    async def watch(self, events: fanwire.Monitor) -> None:
        async for event in events:
            if event.kind == "left" and event.node and event.node.name in VANS:
                async with self.changed:
                    said_goodbye = event.reason == "closed"
                    self.gone[event.node.name] = "has parked" if said_goodbye else "is missing"
                    self.changed.notify_all()

    async def until(self, condition: Callable[[], bool]) -> None:
        async with asyncio.timeout(20), self.changed:
            await self.changed.wait_for(condition)

    async def order(self, name: str, action: str) -> None:
        self.node.register_pub(f"orders/{name}")
        await self.node.publish_async(f"orders/{name}", action)


async def main(settings: str) -> None:
    vans = [subprocess.Popen([sys.executable, __file__, settings, name]) for name in VANS]
    try:
        async with asyncio.TaskGroup() as tasks, fanwire.Node.from_config(settings) as node:
            board = Dashboard(node)
            tasks.create_task(board.read())
            tasks.create_task(board.watch(node.monitor()))
            await board.until(lambda: len(board.latest) == 2 * len(VANS))
            await board.order("van-1", "park")
            await board.order("van-2", "park")
            vans[2].kill()
            await board.until(lambda: len(board.gone) == len(VANS))
        for name, fate in board.gone.items():
            print(f"{name} {fate}, with {board.latest[f'vans/{name}/battery']}% left")
    finally:
        for process in vans:
            process.kill()
            process.wait()


if __name__ == "__main__":
    match sys.argv[1:]:
        case [settings]:
            asyncio.run(main(settings))
        case [settings, name]:
            van(settings, name)
        case _:
            sys.exit(__doc__)
