"""Judges one case's mutants in namespaces of its own, and prints a line of JSON for each.

Its arguments are CHAIN:TARGET COUNT SEED FOLDER, and then the numbers of any mutants to judge alone.
"""

import json
import sys
from pathlib import Path

from chainfold.topologies.runtime.namespace import run_isolated
from support.mutation.cases import CHAINS, Case, mutants


def _keep(folder, case, files, note):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    (folder / "note.txt").write_text(f"{CHAINS[case.chain]}\n{note}\n")


def run(folder):
    # These may start threads, which a process cannot take into new namespaces.
    from support.mutation.judge import FAILED, Judge
    from support.mutation.real_rack import real_rack

    name, count, seed, kept, *only = sys.argv[1:]
    case = Case(*name.split(":"))
    chain, files = case.compiled()
    with real_rack(files, folder) as real:
        judge = Judge(chain, files, real)
        for n, (kind, mutant) in enumerate(mutants(case, files, int(count), seed)):
            if only and str(n) not in only:
                continue
            verdict, reason = judge.verdict(mutant)
            note = f"{case} {n}, {kind} in {mutant.file}: {mutant.description}\n{reason}"
            if verdict == FAILED:
                place = Path(kept, f"{case.chain}-{case.target}-{seed}-{n}")
                _keep(place, case, files | {mutant.file: mutant.content}, note)
            file = f"{mutant.file} ({case.target})" if mutant.file == "flows.txt" else mutant.file
            print(
                json.dumps({"kind": kind, "file": file, "verdict": verdict, "note": note}),
                flush=True,
            )
    return 0


if __name__ == "__main__":
    sys.exit(run_isolated(run))
