"""Makes room for decision diagrams, within the memory that the process may have.

The library reserves address space for all of a manager's nodes at once, touches it only as nodes are
made, and aborts the process if it cannot get what it asks for. So it must never ask for too much.
"""

import ctypes
import mmap
import os

from oxidd.bcdd import BCDDManager

# A node takes 16 bytes, and as many again in a hash table that grows. The rest is left for Python's
# objects and for other managers.
_BYTES_PER_NODE = 80
_NODES_PER_CACHE_ENTRY = 4
_FEWEST_NODES = 1 << 20
# The stack of a manager's thread, in place of the default 1 GiB. It recurses once per variable.
_STACK_BYTES = 16 << 20
# An option of glibc's malloc. Left alone, it reserves 64 MiB for each of a manager's threads.
_M_ARENA_MAX = -8


def _can_hold(nodes: int) -> bool:
    try:
        mmap.mmap(-1, nodes * _BYTES_PER_NODE, flags=mmap.MAP_PRIVATE).close()
    except OSError:
        return False
    return True


def new_manager(most_nodes: int, cache_entries: int) -> BCDDManager:
    """A manager with room for `most_nodes`, or for fewer if memory is short."""
    nodes = most_nodes
    while not _can_hold(nodes):
        nodes = nodes * 7 // 8
        if nodes < _FEWEST_NODES:
            raise MemoryError
    ctypes.CDLL(None).mallopt(_M_ARENA_MAX, 1)
    os.environ["OXIDD_STACK_SIZE"] = str(_STACK_BYTES)
    return BCDDManager(nodes, min(cache_entries, nodes // _NODES_PER_CACHE_ENTRY), 1)


def blame_memory(most_nodes: int) -> None:
    """Call it when a manager is full. Raises MemoryError if a lack of memory made it small."""
    if not _can_hold(most_nodes):
        raise MemoryError
