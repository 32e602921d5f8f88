"""Lets a test run in namespaces of its own."""

import importlib.util
import inspect
import json
import os
import subprocess
import sys
from pathlib import Path

from chainfold.topologies.runtime.namespace import run_isolated
from support.running import ROOT

ENVIRONMENT = {"PYTHONPATH": os.pathsep.join(map(str, (ROOT, ROOT / "tests")))}


def isolated(body):
    """Its first argument is a scratch folder. The others must be plain values."""

    def test(**arguments):
        command = [
            sys.executable,
            "-P",
            "-m",
            __name__,
            inspect.getfile(body),
            body.__name__,
            json.dumps(arguments),
        ]
        done = subprocess.run(command, capture_output=True, text=True, env=os.environ | ENVIRONMENT)
        assert done.returncode == 0, done.stdout + done.stderr

    test.body, test.__signature__ = (
        body,
        inspect.Signature([*inspect.signature(body).parameters.values()][1:]),
    )
    return test


if __name__ == "__main__":
    path, name, arguments = sys.argv[1:]
    sys.path.append(
        str(Path(path).parent)
    )  # As under pytest, a test may import the ones beside it.
    spec = importlib.util.spec_from_file_location(Path(path).stem, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    sys.exit(
        run_isolated(
            lambda folder: getattr(module, name).body(folder, **json.loads(arguments)) or 0
        )
    )
