"""The rack's own clock, for deadlines that must outlast a controller. No step of the date moves it.

It runs with the machine's monotonic clock, and a reading of it is stored with the state. A controller
that starts within the same boot of the same machine works out the exact time from that reading. After a
reboot, or on a standby, nothing trustworthy says how long has passed, so the clock goes on from the
reading. A deadline therefore never comes early, and is late by little more than the time for which no
controller ran.
"""

import time
from pathlib import Path

from chainfold.controller.store.state import ClockReading


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


class RackClock:
    def __init__(self, stored: ClockReading | None) -> None:
        self._boot = boot_id()
        monotonic = time.monotonic()
        if stored is None:
            # A state without a reading has its deadlines in Unix time.
            seconds = time.time()
        elif stored.boot == self._boot:
            seconds = stored.seconds + max(0, monotonic - stored.monotonic)
        else:
            seconds = stored.seconds
        self._offset = seconds - monotonic

    def now(self) -> float:
        return time.monotonic() + self._offset

    def advance_to(self, seconds: float) -> None:
        """For a time that this clock is known to have shown, which may be after its stored reading."""
        self._offset += max(0, seconds - self.now())

    def reading(self) -> ClockReading:
        monotonic = time.monotonic()
        return ClockReading(monotonic + self._offset, self._boot, monotonic)
