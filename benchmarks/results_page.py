"""Writing a benchmark's tables into docs/results.md, between the comments that name them."""

from pathlib import Path

PAGE = Path(__file__).resolve().parents[1] / "docs/results.md"


def lead_cell(lead, digits):
    """A lead from `scores.lead` in percent, with half the width of its interval."""
    return f"{100 * lead['share']:+.{digits}f} ± {100 * (lead['interval'][1] - lead['share']):.{digits}f}%"


def write_tables(script, tables, keep=True):
    """`tables` holds the head and the rows of each, by its name. Without `keep` they are only printed."""
    text, mark = PAGE.read_text(encoding="utf-8"), f"<!-- benchmarks/{Path(script).name}: {{}} -->"
    for name, (head, body) in tables.items():
        table = "\n".join(f"| {' | '.join(row)} |" for row in (head, ["-"] * len(head), *body))
        print(table, end="\n\n")
        before, _, rest = text.partition(mark.format(name))
        text = f"{before}{mark.format(name)}\n{table}\n{rest[rest.index(mark.format('end')) :]}"
    if keep:
        PAGE.write_text(text, encoding="utf-8")
