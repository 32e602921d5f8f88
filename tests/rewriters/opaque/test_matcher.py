"""The example worker."""

import random
import subprocess

import pytest

from chainfold.topologies.runtime.matchers import matcher
from support.packets import tcp, udp
from support.running import replay


def test_it_drops_what_a_plain_search_finds(write):
    rng = random.Random(1)
    letters = b"ab\\\0\xff"

    def text(low, high):
        return bytes(rng.choices(letters, k=rng.randint(low, high)))

    patterns = [text(4, 7) for _ in range(30)] + [b"two words", b"aaaaaaaa"]
    lines = [p.replace(b"\\", b"\\\\").replace(b"\0", b"\\x00") for p in patterns]
    chain = write("functions: {ids: {opaque: {worker: w, patterns: list}}}")
    (chain.parent / "list").write_bytes(b"\xef\xbb\xbf# A comment\r\n\r\n  " + b" \r\n".join(lines))
    payloads = [text(0, 40) for _ in range(1500)] + [b"two words", b"two", b"# A comment"]
    # The headers hold a pattern too, which does not count.
    frames = [rng.choice([tcp, udp])("97.97.97.97:1", "97.97.97.97:2", payload=p) for p in payloads]
    kept = [f for f, p in zip(frames, payloads, strict=True) if not any(x in p for x in patterns)]
    assert 300 < len(kept) < 1200
    assert replay(chain, "software", [("inside", f, 1) for f in frames])["outside"] == kept


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (None, "cannot read"),
        (b"# nothing\n", "it has no pattern"),
        (b"a\r\nb\\x4", "list:2: a backslash starts no escape"),
        ("text".encode("utf-16"), "save it as UTF-8"),
        (b"a" * (1 << 18 | 1), "over 256 KiB"),
    ],
    ids=range(5),
)
def test_a_bad_pattern_file_is_refused(content, complaint, tmp_path):
    if content:
        (tmp_path / "list").write_bytes(content)
    command = [matcher(), tmp_path / "list", tmp_path / "socket"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=20)
    assert done.returncode == 2
    assert complaint in done.stderr
