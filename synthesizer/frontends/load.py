"""Reads a YAML chain, an SNF chain file or a lone Click file into a `Chain`."""

import re
from collections.abc import Mapping
from pathlib import Path

from chainfold.common.errors import ChainfoldError, Place
from chainfold.common.files import read_text
from chainfold.synthesizer.frontends.bundle import is_yaml
from chainfold.synthesizer.frontends.click.function import read_function
from chainfold.synthesizer.frontends.snf import read_snf
from chainfold.synthesizer.frontends.wiring import assemble, find_devices
from chainfold.synthesizer.model.chain import Chain


def read_chain(path: Path, defines: Mapping[str, str] | None = None) -> Chain:
    """Read the chain at `path`, and every file that it names. `defines` set Click variables."""
    text = read_text(path)
    if is_yaml(path, text):
        # The schema validator is slow to import, and other chains do not need it.
        from chainfold.synthesizer.frontends.yaml.reader import read_yaml

        return read_yaml(text, path, defines)
    if path.suffix.lower() == ".prop" or re.search(r"^[ \t]*\[NF_MODULES\]", text, re.MULTILINE):
        return read_snf(text, path, defines)
    try:
        elements = read_function("NF_1", text, str(path), defines)
    except ChainfoldError:
        _refuse_a_filter(text, path)
        raise
    devices = find_devices(elements)
    return assemble(elements, devices, {}, list(devices.receivers), Place(str(path)))


def _refuse_a_filter(text: str, path: Path) -> None:
    # The readers of filters are slow to import.
    from chainfold.synthesizer.frontends.acl.reader import looks_like_a_filter

    # The arguments of Click's IPFilter can look like an ACL.
    is_click = re.search(r"(?:->|::)\s{0,80}[A-Z]\w{0,80}[(;]|Device\(|IPFilter", text)
    if not is_click and looks_like_a_filter(text):
        chain = f"functions: {{fw: {{firewall: {{outbound: {{file: {path.name}}}}}}}}}"
        remedy = f"name it in a YAML chain beside it, such as '{chain}', and give that file"
        raise ChainfoldError(
            Place(str(path)), "this is a filter file, not a chain", remedy
        ) from None
