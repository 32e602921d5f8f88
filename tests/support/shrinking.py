"""Makes a chain that fails its trial as small as it can be while it still fails, and keeps it."""

import json
import re

from support import trials

MOST_TRIES = 400
_GROUP = r"\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)"
_TERM = rf"(?:[^(),]|{_GROUP})+?"
# Each match is replaced in turn. A result that is no chain is refused, and so is not kept.
_EDITS = [
    (r"(?m)^(in(\d) -> )(?:IPFilter|RadixIPLookup|Classifier).*", r"\1out0;"),
    (r"(?m)^(in(\d) -> )(?:IPFilter|RadixIPLookup|Classifier).*", r"\1out1;"),
    (r"(?m)^m\d :: .*\n", ""),
    (r"-> +[({] input .*[)}] -> in", "-> in"),
    (r"EtherEncap\([^)]*\)", "Unstrip(14)"),
    (r"-> Unstrip\(14\) -> VLANEncap.*MarkIPHeader ", ""),
    (rf"-> +(?!Strip|Unstrip|MarkIP)[A-Z]\w+(?:{_GROUP})? (?=->)", ""),
    (rf"in0 -> IPClassifier{_GROUP} => \[0, (\d)\] nat;", r"in0 -> nat; Idle -> [\1] nat;"),
    (rf"nat \[0-\d\] -> \w+{_GROUP}", "nat"),
    (rf"(?<=[(,]){_TERM},", ""),
    (rf",{_TERM}(?=\) =>)", ""),
    (r"pattern [^,)]*|keep \d \d|(?<=[( ])m\d(?=[,)])|pass \d", "drop"),
    (rf"\(({_TERM}) (?:and|or) (?!dst){_TERM}\)", r"\1"),
    (rf"\({_TERM} (?:and|or) (?!dst)({_TERM})\)", r"\1"),
    (r"not ", ""),
    (r"(?m)^ +- .*\n", ""),  # The rest are for YAML.
    (r", (?:mtu|twin): \w+|, neighbours: {[^}]*}", ""),
]


def _smaller(draft):
    functions = draft.functions
    for n in range(len(functions) * (len(functions) > 1)):
        yield draft._replace(functions=functions[:n] + functions[n + 1 :])
    if draft.ring:
        yield draft._replace(ring=False)
    for pattern, replacement in _EDITS:
        for n, text in enumerate(functions):
            for at in range(len(text)):
                if found := re.compile(pattern).match(text, at):
                    edited = text[:at] + found.expand(replacement) + text[found.end() :]
                    yield draft._replace(functions=(*functions[:n], edited, *functions[n + 1 :]))


def shrink(draft, still_fails):
    tried, changed = set(), True
    while changed:
        changed, done = False, 0
        while len(tried) < MOST_TRIES and (rest := list(_smaller(draft))[done:]):
            is_new = rest[0] not in tried
            tried.add(rest[0])
            if is_new and still_fails(rest[0]):
                draft, changed = rest[0], True
            else:
                done += 1
    return draft


def shrink_trial(trial, outcome, rewriter, folder):
    """The smaller trial, and its outcome."""
    last = outcome
    if outcome.verdict is trials.Verdict.UNPROVED:
        trial = trial._replace(checks=("proof",))

    def still_fails(draft):
        nonlocal last
        new = trials.run(trial._replace(draft=draft), rewriter, folder, outcome.opening)
        last = new if new.verdict is outcome.verdict else last
        return last is new

    return trial._replace(draft=shrink(trial.draft, still_fails)), last


def keep(trial, outcome, folder):
    """Writes a folder like those in tests/system/shrunk."""
    folder.mkdir(parents=True, exist_ok=True)
    trial.draft.write(folder)
    case = {
        "about": f"Seed {trial.seed} {outcome.verdict}.",
        "target": trial.options.target,
        "exact": trial.options.exact,
        "rewriters": trial.options.rewriters,
        "large": trial.large,
        "tables": trial.tables,
        "packets": [f"{port} {frame.hex()}" for port, frame, *_ in outcome.episode],
    }
    (folder / "case.json").write_text(json.dumps(case, indent=2) + "\n")
    (folder / "failure.txt").write_text(outcome.detail + "\n")
