"""The options of the commands that change a rack."""

import pytest

from chainfold.cli.change_screens import change_lines
from chainfold.cli.main import main
from support.carrier import A, X
from support.isolating import isolated
from support.packets import reply_to, udp
from support.running import chainfold
from support.tenancy import chain_file, raw_rack


@pytest.fixture
def refusal(tmp_path, monkeypatch, capsys):
    """What a command says, when there is no controller to ask."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CHAINFOLD_API", "unix:absent")
    chain_file(tmp_path, "c")

    def run(words):
        try:
            status = main(words.split())
        except SystemExit as stop:
            status = stop.code
        assert status == 2
        return capsys.readouterr().err

    return run


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("apply c.yaml --port inside=a --port inside=b", "--port gives 'inside' twice"),
        ("apply c.yaml --port inside=a@1 --port inside=a@2", "--port gives 'inside' twice"),
        ("apply c.yaml -D A=1 -D A=2", "-D gives 'A' twice"),
        ("apply c.yaml --name default --name acme", "--name: it is given twice"),
        ("apply c.yaml --flows 0 --flows 9", "--flows: it is given twice"),
        ("apply c.yaml --confirm-within 1s --confirm-within 1h", "--confirm-within: it is given"),
        ("apply c.yaml --keep-rules --no-keep-rules", "not allowed with argument --keep-rules"),
        ("rollback --to 1 --to 2", "--to: it is given twice"),
        ("delete acme --api unix:a --api unix:b", "--api: it is given twice"),
        ("capture 100.64.0.5 -o a --output b", "--output: it is given twice"),
        ("relay s tls:localhost:1 --ca a --ca b", "--ca: it is given twice"),
    ],
)
def test_an_option_that_contradicts_itself_is_refused(refusal, words, said):
    assert said in refusal(words)


def test_a_repeat_that_says_the_same_is_taken(refusal):
    words = "apply c.yaml --port inside=a --port inside=a --confirm-within 60s --confirm-within 1m"
    assert "cannot reach a controller" in refusal(words)


@pytest.mark.parametrize(
    ("dry", "count", "line"),
    [
        (False, (1200, 0, 0, []), "mappings: 0 of 1,200 ended"),
        (
            True,
            (5, 3, 2, []),
            "mappings: 3 of 5 would end, 2 of them with an address and port that stay valid",
        ),
        (True, (0, 0, 0, ["r2"]), "mappings: 0 of 0 would end; those on r2 could not be counted"),
    ],
)
def test_a_change_shows_its_count_of_mappings(dry, count, line):
    mappings = dict(zip(("live", "ended", "needless", "uncounted"), count, strict=True))
    found = {"chain": "a", "how": "beside", "version": 2, "entries": 9, "dry_run": dry}
    assert line in change_lines(found | {"mappings": mappings})


@pytest.mark.slow
@isolated
def test_keep_rules_stays_until_it_is_ended_and_a_dry_delete_deletes_nothing(folder):
    first, second = chain_file(folder, "first"), chain_file(folder, "second", [1])
    with raw_rack(folder, rewriters=1) as (rack, wires):
        rack.apply(first, keep_rules=True)
        reply = reply_to(wires.through("inside", udp(f"{A}:4000", f"{X}:53")))
        assert "mappings: 0 of 1 ended" in chainfold("apply", second).stdout
        assert rack.client.ask("GET", "chains", "default", "hits")["rules"]
        chainfold("apply", second, "--no-keep-rules")
        assert not rack.status()["chains"][0]["keep_rules"]

        both = "--port", "inside=inside", "--port", "fw.inside=outside"
        assert "fw.inside is put on both" in chainfold("apply", second, *both, status=2).stderr
        said = chainfold("delete", "default", "--dry-run").stdout
        assert "default would be deleted\nmappings: 1 of 1 would end" in said
        assert wires.through("outside", reply)
