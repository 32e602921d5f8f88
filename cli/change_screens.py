"""The controller's answer to an apply, a rollback, a rebuild or a delete, as text."""

from typing import Any

_HOW = {
    "new": "",
    "beside": ", by a switch-over",
    "in place": ", changed in place",
    "replaced": ", in place of the running build",
    "pipeline": ", on a new P4 program",
}


def change_lines(found: dict[str, Any]) -> list[str]:
    name, dry = found["chain"], found["dry_run"]
    if found["how"] == "unchanged":
        return [f"version {found['version']} of {name} is already that chain; nothing was changed"]
    lines = [*(found.get("diff") or ()), _outcome(found)]
    if mappings := found.get("mappings"):
        lines.append(_losses("mappings", mappings, dry))
    if connections := found.get("connections"):
        lines.append(_losses("connections", connections, dry))
    if dry:
        lines.append("dry run: nothing was changed")
    elif seconds := found.get("confirm_within"):
        command = "chainfold confirm" if name == "default" else f"chainfold confirm --name {name}"
        lines.append(f"it is rolled back in {seconds:g} s unless you run `{command}`")
    return lines


def _outcome(found: dict[str, Any]) -> str:
    name, how, dry = found["chain"], found["how"], found["dry_run"]
    if how == "deleted":
        return f"{name} {'would be' if dry else 'is'} deleted"
    if found.get("rebuilt"):
        outcome = "would be rebuilt" if dry else "is rebuilt"
    else:
        outcome = "would go live" if dry else "is live"
    version = f"version {found['version']} of {name}"
    return f"{version} {outcome}{_HOW[how]}, with {found['entries']:,} entries"


def _losses(what: str, count: dict[str, Any], dry: bool) -> str:
    text = f"{what}: {count['ended']:,} of {count['live']:,} {'would end' if dry else 'ended'}"
    if count.get("needless"):
        text += f", {count['needless']:,} of them with an address and port that stay valid"
    if count["uncounted"]:
        text += f"; those on {', '.join(count['uncounted'])} could not be counted"
    return text
