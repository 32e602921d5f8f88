"""Control connections that can be cut, while the switch and the rewriters go on."""

import asyncio
import threading
from contextlib import suppress

_P4_RELAY = "127.0.0.1", 9560


class Relay:
    """Passes a stream on. Once `cut` it hangs up on everyone; once `frozen` it passes nothing."""

    def __init__(self, own, peer):
        self.state = "whole"
        self._peer = peer
        threading.Thread(target=asyncio.run, args=[self._serve(own)], daemon=True).start()

    async def _serve(self, own):
        if isinstance(own, tuple):
            server = await asyncio.start_server(self._attend, *own)
        else:
            server = await asyncio.start_unix_server(self._attend, own)
        await server.serve_forever()

    async def _attend(self, reader, writer):
        with suppress(OSError):
            if self.state != "cut":
                if isinstance(self._peer, tuple):
                    theirs = await asyncio.open_connection(*self._peer)
                else:
                    theirs = await asyncio.open_unix_connection(self._peer)
                ways = [(reader, theirs[1]), (theirs[0], writer)]
                tasks = [asyncio.create_task(self._pass_on(*way)) for way in ways]
                while self.state != "cut" and not any(task.done() for task in tasks):
                    await asyncio.sleep(0.02)
                for task in tasks:
                    task.cancel()
                theirs[1].close()
        writer.close()

    async def _pass_on(self, reader, writer):
        with suppress(OSError):
            while data := await reader.read(1 << 16):
                while self.state == "frozen":
                    await asyncio.sleep(0.02)
                writer.write(data)


def through_relays(rack):
    """Before the rack starts. Returns a relay for "switch", and one for each rewriter."""
    relays = {}
    for name, own in {"switch": rack.file["switch"], **rack.file["rewriters"]}.items():
        scheme, _, place = own["connect"].partition(":")
        if scheme == "unix":
            relays[name] = Relay(rack.folder / f"{name}.relay", rack.folder / place)
            own["connect"] = f"unix:{name}.relay"
        else:
            host, port = place.split(":")
            relays[name] = Relay(_P4_RELAY, (host, int(port)))
            own["connect"] = "tcp:{}:{}".format(*_P4_RELAY)
    return relays
