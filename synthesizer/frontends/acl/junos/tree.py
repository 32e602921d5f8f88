"""A configuration as a tree with one word at each node, and the commands that edit it.

Both forms of a file give the same tree: `from { protocol tcp; }` is the path from, protocol, tcp.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count

from chainfold.common.errors import ChainfoldError, Place, quoted
from chainfold.synthesizer.frontends.acl.junos import names

MAX_DEPTH = 64  # Words in a statement, with those of the blocks around it.

Path = tuple[str, ...]


@dataclass(slots=True)
class Node:
    line: int  # The first that names it.
    children: dict[str, "Node"] = field(default_factory=dict)
    inactive: bool = False
    emptied: bool = False  # Some child has been deleted.
    serial: int = 0  # Of two statements that exclude each other, the one that was set later counts.


class Tree:
    def __init__(self, file: str) -> None:
        self.file = file
        self.root = Node(0)
        self._serials = count(1)
        self.moves = 0

    def set(self, path: Path, line: int) -> Node:
        if len(path) > MAX_DEPTH:
            cause = f"this statement is over {MAX_DEPTH} words deep"
            raise ChainfoldError(Place(self.file, line), cause, "close the blocks before it")
        node, serial = self.root, next(self._serials)
        for word in path:
            if word not in node.children:
                node.children[word] = Node(line)
            node = node.children[word]
            node.serial = serial
        return node

    def find(self, path: Path) -> Node | None:
        node = self.root
        for word in path:
            if word not in node.children:
                return None
            node = node.children[word]
        return node

    def get(self, path: Path, line: int) -> Node:
        if (node := self.find(path)) is None:
            cause = f"there is no {quoted(' '.join(path[-4:]))} by this line"
            raise ChainfoldError(Place(self.file, line), cause, "correct or remove the command")
        return node

    def delete(self, path: Path) -> None:
        if not path:
            self.root.children.clear()
        elif (parent := self.find(path[:-1])) and parent.children.pop(path[-1], None):
            parent.emptied = True

    def clear(self, path: Path) -> None:
        """Empties a statement for `replace:`. It keeps its place among its neighbours."""
        if node := self.find(path):
            node.children.clear()
            node.inactive = False

    def insert(self, path: Path, is_after: bool, neighbour: str, line: int) -> None:
        self.get(path, line)
        self.get((*path[:-1], neighbour), line)
        parent = self.get(path[:-1], line)
        if neighbour != path[-1]:
            order = [word for word in parent.children if word != path[-1]]
            order.insert(order.index(neighbour) + is_after, path[-1])
            parent.children = {word: parent.children[word] for word in order}
            self.moves += len(order)

    def rename(self, path: Path, name: str, line: int) -> None:
        self.get(path, line)
        parent = self.get(path[:-1], line)
        if name in parent.children:
            cause = f"there is a {quoted(name)} already"
            raise ChainfoldError(Place(self.file, line), cause, "choose another name")
        pairs = parent.children.items()
        parent.children = {name if word == path[-1] else word: node for word, node in pairs}
        self.moves += len(pairs)


def paths_of(above: Path, words: Sequence[str | list[str]]) -> Iterator[Path]:
    """The statements that one line makes.

    `port [ 1 2 ]` is two. So are `from protocol tcp port 22` and `then log accept`, where the second
    keyword stands beside the first and not under it.
    """
    path = above
    for word in words:
        if isinstance(word, list):
            yield from ((*path, value) for value in word)
            path = path[:-1]
            continue
        if word in names.TERM_KEYWORDS and (start := _keyword_in_term(path)):
            given = len(path) - start - 1
            if given or path[start] in names.WITHOUT_VALUE:
                yield path
                path = path[:start]
        path = (*path, word)
    if not words or not isinstance(words[-1], list):
        yield path


def _keyword_in_term(path: Path) -> int:
    """Where the match condition or action of a firewall term stands in `path`, or 0."""
    if "firewall" not in path[:3]:
        return 0
    for n in range(1, len(path) - 5):
        if (path[n], path[n + 2]) == ("filter", "term") and path[n + 4] in ("from", "then"):
            return n + 5
    return 0
