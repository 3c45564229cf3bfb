"""A TCP relay that holds everything for a while in each direction: delay.py FROM_PORT TO_PORT SECONDS"""

import asyncio
import sys
from collections import deque

FROM_PORT, TO_PORT, SECONDS = int(sys.argv[1]), int(sys.argv[2]), float(sys.argv[3])


async def carry(reader, writer):
    loop, held = asyncio.get_running_loop(), deque()
    try:
        while data := await reader.read(1 << 16):
            held.append(data)
            loop.call_later(SECONDS, lambda: writer.write(held.popleft()))
    finally:
        loop.call_later(SECONDS * 2, writer.close)


async def relay(reader, writer):
    far_reader, far_writer = await asyncio.open_connection(writer.get_extra_info("sockname")[0], TO_PORT)
    await asyncio.gather(carry(reader, far_writer), carry(far_reader, writer), return_exceptions=True)


async def main():
    await (await asyncio.start_server(relay, "0.0.0.0", FROM_PORT, backlog=1024)).serve_forever()


asyncio.run(main())
