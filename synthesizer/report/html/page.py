"""The compile report as one HTML page. It has no script and loads nothing, and long lists are cut."""

from collections.abc import Sequence
from typing import Any

from chainfold.synthesizer.driver import Compiled
from chainfold.synthesizer.model.chain import Chain
from chainfold.synthesizer.report.html import pictures
from chainfold.synthesizer.report.html.capacity import capacities
from chainfold.synthesizer.report.html.drawing import text
from chainfold.synthesizer.report.html.pictures import counted

MOST_ROWS = 200

_STYLE = """
:root { color-scheme: light dark; --ink: #1c2330; --soft: #566072; --paper: #fff; --rule: #d5dae3;
  --plain: #f2f4f8; --function: #fdf0d5; --switch: #dceafd; --rewriter: #dcf3e3; --bar: #3b74d1;
  --alarm: #b3480e }
@media (prefers-color-scheme: dark) { :root { --ink: #e6e9ef; --soft: #a2abbb; --paper: #14181f;
  --rule: #39414f; --plain: #222833; --function: #463a1d; --switch: #1d3557; --rewriter: #1c402a;
  --bar: #6ea3f5; --alarm: #f5a265 } }
body { font: 15px/1.5 system-ui, sans-serif; color: var(--ink); background: var(--paper);
  max-width: 1060px; margin: 0 auto; padding: 16px 20px 48px; overflow-wrap: anywhere }
h1 { font-size: 24px; margin: 12px 0 0 } h2 { font-size: 18px; margin: 30px 0 6px }
p { margin: 4px 0 10px; color: var(--soft) }
.pair { display: flex; flex-wrap: wrap; column-gap: 32px } .pair > div { flex: 1 1 440px; min-width: 0 }
.picture { overflow-x: auto } svg { display: block; margin: 0 auto; max-width: 100% }
svg text { font: 12px ui-monospace, "DejaVu Sans Mono", monospace; fill: var(--ink) }
svg text:first-of-type { font-weight: bold } rect { stroke: var(--soft); fill: var(--fill) }
.wire { fill: none; stroke: var(--soft); stroke-width: 1.4 } .tip { fill: var(--soft) }
.port { --fill: var(--plain) } .function { --fill: var(--function) }
.switch { --fill: var(--switch) } .rewriter { --fill: var(--rewriter) }
table { border-collapse: collapse; width: 100% } th { color: var(--soft); white-space: nowrap }
th, td { text-align: left; vertical-align: top; padding: 4px 14px 4px 0; border-bottom: 1px solid var(--rule) }
td:first-child { overflow-wrap: break-word } code { font-size: 13px }
.number { display: block; text-align: right; white-space: nowrap; font-variant-numeric: tabular-nums }
.tag { background: var(--fill); border-radius: 4px; padding: 1px 7px; white-space: nowrap }
.bar { background: var(--plain); height: 12px; margin-top: 5px; width: 28vw; max-width: 360px }
.bar div { background: var(--bar); height: 100%; min-width: 2px } .bar .tight { background: var(--alarm) }
.word { white-space: nowrap } .alarm { color: var(--alarm) }
"""


def page(name: str, chain: Chain, compiled: Compiled, found: dict[str, Any]) -> bytes:
    """`name` is the chain file's, and `found` the report."""
    functions = len(pictures.functions_of(chain))
    entries = sum(table["entries"] for table in found["tables"])
    classes = counted(found["tcus"], "traffic class", "traffic classes")
    written = f"{counted(functions, 'function')}, {counted(len(chain.elements), 'element')}."
    if functions > pictures.MOST_FUNCTIONS:
        written += f" The first {pictures.MOST_FUNCTIONS} functions are drawn."
    folded = f"{classes}, {counted(entries, 'entry', 'entries') if entries else 'no switch'}"
    folded += "." if found["needs_rewriter"] else ", no rewriter."
    warned = counted(len(found["warnings"]), "warning")
    parts = [
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">',
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">""",
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{text(name)} · chainfold</title><style>{_STYLE}</style></head><body>",
        f"<h1>{text(name)}</h1>",
        f"<p>Compiled by chainfold for {text(found['target'])}{' with --exact' * found['exact']}.</p>",
        *[f'<p><a class="alarm" href="#warnings">{warned}</a></p>'] * bool(found["warnings"]),
        '<div class="pair">',
        _picture("Before", written, pictures.before(chain)),
        _picture("After", folded, pictures.after(chain, found)),
        "</div>",
        *_classes(found["classes"]),
        *_tables(found, capacities(compiled), compiled.options.max_entries),
        *_state(found["state_tables"]),
        *_warnings(found["warnings"]),
        *_deviations(found["deviations"]),
        *_ports(chain, found),
        "</body></html>\n",
    ]
    return "\n".join(parts).encode()


def _picture(title: str, caption: str, svg: str) -> str:
    return f'<div><h2>{title}</h2><p>{caption}</p><div class="picture">{svg}</div></div>'


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]], total: int = 0) -> list[str]:
    """The cells are HTML already. `total` counts the rows, if some were never made."""
    lines = ["<table>", f"<tr>{''.join(f'<th>{cell}</th>' for cell in headings)}</tr>"]
    lines += [f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows[:MOST_ROWS]]
    return [*lines, "</table>", *_rest(total or len(rows))]


def _rest(total: int) -> list[str]:
    return [f"<p>And {total - MOST_ROWS:,} more in report.json.</p>"] * (total > MOST_ROWS)


def _code(words: object) -> str:
    return f"<code>{text(words)}</code>"


def _number(value: int | str) -> str:
    return f'<span class="number">{value if isinstance(value, str) else f"{value:,}"}</span>'


def _warnings(warnings: list[str]) -> list[str]:
    items = [f"<li>{text(warning)}</li>" for warning in warnings[:MOST_ROWS]]
    heading = '<h2 class="alarm" id="warnings">Warnings</h2>'
    return [heading, "<ul>", *items, "</ul>", *_rest(len(warnings))] if warnings else []


def _classes(classes: list[dict[str, str]]) -> list[str]:
    rows = [
        (f'<span class="tag {text(c["in"])}">{text(c["in"])}</span>', _code(c["does"]))
        for c in classes[:MOST_ROWS]
    ]
    about = "<p>All packets of a class get the same treatment.</p>"
    return ["<h2>Traffic classes</h2>", about, *_table(("In", "Does"), rows, len(classes))]


def _percent(share: float) -> str:
    return "&lt;0.1%" if 0 < share < 0.001 else f"{share:.1%}"


def _bar(share: float, tight: bool) -> str:
    style = ' class="tight"' * tight
    return f'<div class="bar"><div{style} style="width:{min(share, 1):.1%}"></div></div>'


def _tables(found: dict[str, Any], sizes: dict[str, int], most: int) -> list[str]:
    if not (total := sum(table["entries"] for table in found["tables"])):
        return []
    headings = ["Table", "Kind", _number("Entries")]
    if sizes:
        headings += [_number("Holds"), _number("Full"), ""]
        about = "A table that is over half full has no room for a second program during a change."
    else:
        headings += [_number("Of the switch"), "Share of this program"]
        about = f"The tables share the switch's {most:,} entries (--max-entries), and fill {_percent(total / most)}."
    if chip := found.get("tofino"):
        about += (
            f" Estimated for Tofino: {chip['stages']} of {chip['most_stages']} stages,"
            f" {chip['tcam_blocks']} of {chip['most_tcam_blocks']} TCAM blocks."
        )
    rows = []
    for table in found["tables"]:
        count = table["entries"]
        row = [_code(table["name"]), text(table["kind"]), _number(count)]
        if not sizes:
            row += [_number(_percent(count / most)), _bar(count / total, tight=False)]
        elif size := sizes.get(table["name"]):
            row += [
                _number(size),
                _number(_percent(count / size)),
                _bar(count / size, 2 * count > size),
            ]
        rows.append(row + [""] * (len(headings) - len(row)))
    return ["<h2>Switch tables</h2>", f"<p>{about}</p>", *_table(headings, rows)]


def _state(tables: list[dict[str, Any]]) -> list[str]:
    rows = [(_code(t["name"]), text(t["shard_by"] or "nothing: one core has it")) for t in tables]
    return ["<h2>State tables</h2>", *_table(("Table", "Sharded by"), rows)] if rows else []


def _deviations(deviations: list[dict[str, Any]]) -> list[str]:
    rows = [
        (f'<code class="word">{text(d["name"])}</code>', text(d["description"])) for d in deviations
    ]
    about = "<p>--exact removes them.</p>" if rows else "<p>This target adds none.</p>"
    return [
        "<h2>Deviations from Click</h2>",
        about,
        *(_table(("Name", "What differs"), rows) if rows else ()),
    ]


def _ports(chain: Chain, found: dict[str, Any]) -> list[str]:
    wired = {name: n for name, n in found["ports"].items() if name not in chain.ring_ports}
    rows = [(str(number), _code(name)) for name, number in wired.items()]
    rows += [(str(number), "a rewriter") for number in found["rewriter_ports"]]
    return (
        ["<h2>Switch ports</h2>", *_table(("Number", "Leads to"), rows)] if found["tables"] else []
    )
