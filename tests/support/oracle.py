"""Judges what came out of a chain by the interpreter, allowing for the choices that it leaves open."""

from chainfold.synthesizer.interpreter import Interpreter
from support import packets

MOST_WORLDS = 3000
MOST_EFFORT = 3000  # Table entries and elements looked at for one packet. Past it, the states found so far must do.


class Oracle:
    """Keeps every state of the chain's tables that explains the outputs so far."""

    def __init__(self, chain):
        self._chain = chain
        self._worlds = [{}]

    def explains(self, port, frame, outputs):
        """Whether `frame` entering at `port` may cause exactly `outputs`, a list of (port, frame)."""
        wanted = sorted((name, packets.canonical(out)) for name, out in outputs)
        at = [(out, packets.transport_at(out)) for _, out in outputs if len(out) > 14]
        seen = [int.from_bytes(out[start + n : start + n + 2]) for out, start in at for n in (0, 2)]
        worlds, self._effort = {}, 0
        for before in self._worlds:
            for after, produced in self._runs(before, port, frame, seen):
                if worlds and self._effort > MOST_EFFORT:
                    break
                if sorted((name, packets.canonical(out)) for name, out in produced) != wanted:
                    continue
                worlds[frozenset(after.items())] = after
                # A packet that is dropped need not create state, in the rewriters nearest its end.
                new = [item for item in after.items() if before.get(item[0]) != item[1]]
                for count in (
                    range(0, len(new), 2)
                    if not produced and len(after) == len(before) + len(new)
                    else ()
                ):
                    partial = before | dict(new[:count])
                    worlds[frozenset(partial.items())] = partial
                if not produced:
                    worlds[frozenset(before.items())] = before
        self._worlds = list(worlds.values())[:MOST_WORLDS]
        return bool(worlds)

    def _runs(self, before, port, frame, seen):
        """One run for each combination of choices, the likeliest first."""
        waiting = [()]
        for path in waiting:
            made = []

            def choose(options, own, path=path, made=made):
                if own is not None:
                    options = [p for p in dict.fromkeys([own, *seen, 50001]) if p in options]
                if len(made) >= len(path) and len(waiting) < 200:
                    waiting.extend((*made, n) for n in range(1, len(options)))
                made.append(path[len(made)] if len(made) < len(path) else 0)
                return options[made[-1]]

            visits = []
            interpreter = Interpreter(self._chain, choose, dict(before), visits.append)
            produced = interpreter.send(port, frame)
            self._effort += len(interpreter.entries) + len(visits) // 4
            yield interpreter.entries, produced
