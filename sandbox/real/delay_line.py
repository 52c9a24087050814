"""A script that returns each packet of a TUN device to it after a delay, because not every kernel has netem.

Its arguments are the device and the delay in ms. It prints a line once it is attached.
"""

import fcntl
import os
import select
import struct
import sys
import time
from collections import deque
from contextlib import suppress

_TUNSETIFF, _IFF_TUN, _IFF_NO_PI = 0x400454CA, 0x0001, 0x1000


def main(device: str, ms: str) -> None:
    with suppress(PermissionError):  # keeps the delay exact on a busy machine
        os.sched_setscheduler(0, os.SCHED_FIFO, os.sched_param(1))
    tun = os.open("/dev/net/tun", os.O_RDWR)
    fcntl.ioctl(tun, _TUNSETIFF, struct.pack("16sH22x", device.encode(), _IFF_TUN | _IFF_NO_PI))
    print("attached", flush=True)
    held: deque[tuple[float, bytes]] = deque()
    while True:
        wait = max(0, held[0][0] - time.monotonic()) if held else None
        if select.select([tun], [], [], wait)[0]:
            held.append((time.monotonic() + float(ms) / 1000, os.read(tun, 2048)))
        while held and held[0][0] <= time.monotonic():
            os.write(tun, held.popleft()[1])


if __name__ == "__main__":
    main(*sys.argv[1:])
