"""Which releases of Open vSwitch have the flaws that the controller works around."""

import re

# The first release of each series with the fix. Later series have it from the start.
# "dpif-netdev: Fix dpif_netdev_flow_put"
_FLOW_PUT = {(2, 17): 8, (3, 0): 5, (3, 1): 3, (3, 2): 1}
# "classifier: Fix missing masks on a final stage with ports trie"
_FINAL_STAGE = {(2, 13): 11, (2, 14): 9, (2, 15): 8, (2, 16): 7, (2, 17): 6, (3, 0): 4, (3, 1): 1}


def may_modify_wrong_flow(version: str, in_kernel: bool) -> bool:
    """Whether revalidation can update the wrong cached flow. The kernel's datapath never does."""
    return not in_kernel and _lacks(version, _FLOW_PUT)


def may_ignore_tcp_flags(version: str) -> bool:
    """CVE-2023-5366. A distribution may have fixed it, and left the version as it was."""
    return _lacks(version, _FINAL_STAGE)


def _lacks(version: str, fixed_in: dict[tuple[int, int], int]) -> bool:
    """A version that cannot be read is taken to lack the fix."""
    if not (found := re.match(r"(\d+)\.(\d+)\.(\d+)", version)):
        return True
    major, minor, patch = map(int, found.groups())
    if (major, minor) in fixed_in:
        return patch < fixed_in[major, minor]
    return (major, minor) < max(fixed_in)
