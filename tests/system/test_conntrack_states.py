"""Each named conversation gets its states: in Linux, in the interpreter and on every target."""

from itertools import count

import pytest

from support.packets import ACK, RST
from support.resident import resident
from support.running import BMV2, SLOW
from support.stateful import firewalls, linux, rule_sets
from support.stateful.cases import (
    ESTABLISHED,
    INVALID,
    LOST,
    NEW,
    RELATED,
    STATES,
    Step,
    Talk,
    valid,
)
from support.stateful.datagrams import reassembled

REVEALED = ESTABLISHED, RELATED, INVALID


def numbered(conversations):
    """Each conversation's steps, by the identifications of their datagrams, and all the traffic."""
    numbers = count(1)
    steps = {
        name: {next(numbers): Step(*step) for step in build(Talk(n))}
        for n, (name, build) in enumerate(conversations.items(), 1)
    }
    everything = [item for own in steps.values() for item in own.items()]
    return steps, [s.datagram.sent(n, *piece) for n, s in everything for piece in s.pieces]


def in_linux(jobs):
    return [answer.outputs for answer in linux.run(jobs)]


def states(run, traffic, settings=()):
    """Returns a function that gives a datagram's state, by its identification."""
    texts = [rule_sets.revealing(state).text("iptables") for state in REVEALED]
    outputs = run([linux.Job("iptables", text, traffic, settings=settings) for text in texts])
    passed = dict(zip(REVEALED, map(reassembled, outputs), strict=True))

    def state_of(number):
        found = tuple(state for state in REVEALED if number in passed[state])
        return {(): LOST, REVEALED: NEW}.get(found) or " and ".join(found)

    return state_of


STEPS, TRAFFIC = numbered(STATES)
SLOW_BMV2 = pytest.param("bmv2", marks=[*BMV2.marks, SLOW])


@pytest.fixture(
    scope="module",
    params=["linux", "interpreter", "software", pytest.param("ovs", marks=SLOW), SLOW_BMV2],
)
def firewall(request, tmp_path_factory):
    """Its name, and a function from jobs to their outputs."""
    name, folder = request.param, tmp_path_factory.mktemp("chain")
    if name == "software":
        with resident(cores=1) as rewriter:
            yield name, lambda jobs: [firewalls.InSoftware(rewriter)(job, folder) for job in jobs]
    else:
        run = firewalls.interpreted if name == "interpreter" else firewalls.OnSwitch(name)
        yield name, in_linux if name == "linux" else lambda jobs: [run(j, folder) for j in jobs]


@pytest.fixture(scope="module")
def state_of(firewall):
    return states(firewall[1], TRAFFIC)


@pytest.mark.parametrize("case", STATES)
def test_a_conversation_gets_its_states(case, firewall, state_of):
    is_linux = firewall[0] == "linux"
    expected = [(is_linux and step.in_linux) or step.state for step in STEPS[case].values()]
    assert [state_of(number) for number in STEPS[case]] == expected


@pytest.mark.parametrize(
    ("setting", "build"),
    [
        (firewalls.LOOSE_OFF, lambda t: [(t.c(ACK), INVALID), *t.open]),
        (firewalls.LIBERAL, lambda t: [*t.open, *valid(t.c(ACK, 2**30)), (t.s(RST, 1), INVALID)]),
    ],
    ids=["a stray ACK is invalid on request", "liberal windows refuse only an old reset"],
)
def test_a_setting_means_what_it_does_in_linux(setting, build, firewall):
    steps, traffic = numbered({"": build})
    state_of = states(firewall[1], traffic, (setting,))
    assert [state_of(number) for number in steps[""]] == [s.state for s in steps[""].values()]


def test_what_is_denied_in_every_state_does_not_touch_the_table(firewall):
    """In Linux the dropped answer counts, so that the second question is not NEW."""
    name, run = firewall
    denied = rule_sets.Rule("DROP", tests=(rule_sets.Test("-i wan0", ""),))
    rules = rule_sets.RuleSet({"FORWARD": [denied, rule_sets.Rule("ACCEPT", (NEW,))]})
    talk = Talk(1)
    traffic = [talk.question.sent(1), talk.answer.sent(2), talk.question.sent(3)]
    (outputs,) = run([linux.Job("iptables", rules.text("iptables"), traffic)])
    assert sorted(reassembled(outputs)) == ([1] if name == "linux" else [1, 3])


def test_windows_are_checked_on_frames_that_a_switch_has_tagged(tmp_path):
    steps, traffic = numbered({"": STATES["a sequence far ahead is invalid"]})
    job = linux.Job("iptables", rule_sets.revealing(ESTABLISHED).text("iptables"), traffic)
    assert sorted(reassembled(firewalls.OnSwitch("ovs")(job, tmp_path))) == list(steps[""])[:-1]
