"""A process that compiles and proves, so that no chain can stall or crash the controller."""

import asyncio
import gc
import os
import pickle
import select
import struct
import sys
from contextlib import suppress
from typing import Any, NamedTuple

from chainfold.common.errors import ChainfoldError
from chainfold.controller.build import recipes

TIMEOUT_S = 900
_NICENESS = 10  # A compile gives way to the controller, and to a switch or rewriter on its server.
_IDLE_S = 30
_MOST_UNTIDY = 8
_SIZE = struct.Struct("<Q")


class CompileRefused(ChainfoldError):
    """The compiler's verdict on some sources, which it would give again."""


class BuildProcess:
    """The process is kept, since a change is compiled sooner by a process that has compiled the chain before."""

    def __init__(self) -> None:
        self._process: asyncio.subprocess.Process | None = None
        self._turn = asyncio.Lock()

    async def call(self, function: str, *arguments: object) -> Any:
        """Call the function of this name in `job.py`."""
        async with self._turn:
            try:
                async with asyncio.timeout(TIMEOUT_S):
                    result = await self._exchange(pickle.dumps((function, arguments)))
            except (OSError, asyncio.IncompleteReadError):
                await self.stop()
                cause = f"the compiler crashed, ran out of memory or took over {TIMEOUT_S} s"
                raise ChainfoldError(
                    None, cause, "nothing was changed; try `chainfold verify` on it"
                ) from None
            except asyncio.CancelledError:
                await self.stop()
                raise
        if isinstance(result, recipes.Outdated):
            await self.stop()  # It may have loaded code of two releases.
            raise result
        if isinstance(result, ChainfoldError):
            raise CompileRefused(result.place, result.cause, result.remedy)
        return result

    async def _exchange(self, request: bytes) -> Any:
        if not self._process or self._process.returncode is not None:
            pipe = asyncio.subprocess.PIPE
            self._process = await asyncio.create_subprocess_exec(
                sys.executable,
                "-P",
                "-m",
                __name__,
                stdin=pipe,
                stdout=pipe,
                # Not a session of its own, to which Linux would give a full share of the processors.
                process_group=0,
            )
        assert self._process.stdin and self._process.stdout
        self._process.stdin.write(_SIZE.pack(len(request)) + request)
        [size] = _SIZE.unpack(await self._process.stdout.readexactly(_SIZE.size))
        # A large build takes a second to unpickle, and a failover must not wait for that.
        return await asyncio.to_thread(pickle.loads, await self._process.stdout.readexactly(size))

    async def stop(self) -> None:
        process, self._process = self._process, None
        if process:
            with suppress(ProcessLookupError):
                process.kill()
            await process.communicate()


class BuildProcesses(NamedTuple):
    """A diff takes about as long as a proof, so they are made side by side."""

    building: BuildProcess
    comparing: BuildProcess


def _serve() -> None:
    os.nice(_NICENESS)
    recipes.running_compiler()
    from chainfold.controller.build import job

    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    gc.disable()  # A long list is millions of small objects. They are collected between jobs.
    untidy = 0  # Jobs.
    while len(head := sys.stdin.buffer.read(_SIZE.size)) == _SIZE.size:
        function, arguments = pickle.loads(sys.stdin.buffer.read(*_SIZE.unpack(head)))
        try:
            answer = pickle.dumps(getattr(job, function)(*arguments) if function else None)
        except ChainfoldError as error:
            answer = pickle.dumps(error)
        answers.write(_SIZE.pack(len(answer)) + answer)
        answers.flush()
        # Done at once, this is over by the time that the controller has made its change.
        job.collect()
        # Tidying slows the next proof, so it waits for the end of a series of edits.
        untidy += 1
        if untidy >= _MOST_UNTIDY or not select.select([sys.stdin], [], [], _IDLE_S)[0]:
            job.tidy()
            untidy = 0


if __name__ == "__main__":
    with suppress(BrokenPipeError, MemoryError):  # The controller reports that it has ended.
        _serve()
    os._exit(0)
