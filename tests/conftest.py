import subprocess

import pytest

from support.carrier import edge  # noqa: F401
from support.live import machine  # noqa: F401
from support.running import ROOT


@pytest.fixture
def click(tmp_path):
    """Writes Click source to a file, and returns its path."""

    def write(text, name="chain.click"):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    return write


@pytest.fixture(scope="session")
def sanitized():
    """The folder of the rewriter's build under ASan and UBSan."""
    folder = ROOT / "build/sanitized/rewriters"
    if not (folder / "fuzz-engine").exists():
        subprocess.run(["make", "-C", ROOT, "sanitized"], check=True)
    return folder


@pytest.fixture(scope="session")
def tools():
    """The folder in which `make tools` builds."""
    folder = ROOT / "build/package"
    if not (folder / "rewriters/libslow-threads.so").exists():
        subprocess.run(["make", "-C", ROOT, "tools"], check=True)
    return folder


@pytest.fixture
def write(click):
    """Writes a YAML chain, and returns its path."""
    return lambda text: click(text, "chain.yaml")
