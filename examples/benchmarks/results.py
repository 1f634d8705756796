"""The benchmarks' saved figures. Run this file to write them into the manual."""

import csv
import platform
import re
import shlex
import sys
from collections.abc import Iterable
from datetime import date
from pathlib import Path

FOLDER = Path(__file__).parent / "results"
DOCS = Path(__file__).parents[2] / "docs"
PAGES = [DOCS / "benchmarks.md", *sorted(DOCS.glob("benchmarks/*.md"))]
PLACE = re.compile(r"<!-- table: (\w+) -->\n.*?<!-- end -->", re.S)
ORIGIN = ("command", "processor", "source")  # columns that say where a row comes from

Row = dict[str, str]


def save(table: str, *rows: dict[str, object]) -> None:
    """Prints the rows, keeps them in `results/{table}.csv`, and brings the pages up to date.

    A row maps headings to figures, formatted for the reader. Its first entry is its label, and it
    replaces the saved row that has this label.
    """
    command = shlex.join([Path(sys.argv[0]).name, *sys.argv[1:]])
    origin = {"command": command, "processor": processor(), "source": f"run on {date.today()}"}
    new = [{heading: str(cell) for heading, cell in row.items()} | origin for row in rows]
    print(markdown(new))
    by_label = {next(iter(row.values())): row for row in load(table) + new}
    write(table, list(by_label.values()))
    publish()


def span(figures: Iterable[float], form: str) -> str:
    """The least and the greatest, as in "0.14 to 0.73", or the one figure if they read alike."""
    ordered = sorted(figures)
    low, high = format(ordered[0], form), format(ordered[-1], form)
    return low if low == high else f"{low} to {high}"


def load(table: str) -> list[Row]:
    path = FOLDER / f"{table}.csv"
    return list(csv.DictReader(path.read_text("utf-8").splitlines())) if path.exists() else []


def write(table: str, rows: list[Row]) -> None:
    with (FOLDER / f"{table}.csv").open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, [*headings(rows), *ORIGIN], lineterminator="\n")
        writer.writeheader()
        writer.writerows({heading: cell for heading, cell in row.items() if cell} for row in rows)


def headings(rows: list[Row]) -> list[str]:
    """Those under which some row has a figure."""
    used = {heading for row in rows for heading, cell in row.items() if cell} - set(ORIGIN)
    return list(dict.fromkeys(heading for row in rows for heading in row if heading in used))


def markdown(rows: list[Row]) -> str:
    """The table, followed by the commands that made it and the processors that ran them."""
    columns = headings(rows)
    lines = [f"| {' | '.join(columns)} |", "|---" * len(columns) + "|"]
    for row in rows:
        cells = [row.get(heading, "").replace("|", r"\|") for heading in columns]
        lines.append(f"| {' | '.join(cells)} |")
    commands = {row["command"]: row["processor"] for row in rows}
    listed = [f"python examples/benchmarks/{call}  # {where}" for call, where in commands.items()]
    return "\n".join([*lines, "", "```sh", *listed, "```"])


def publish() -> None:
    for path in PAGES:
        path.write_text(page(path), "utf-8")


def page(path: Path) -> str:
    """The page's own text, with each marked place filled from its saved table."""

    def filled(place: re.Match[str]) -> str:
        if not (rows := load(place[1])):
            raise FileNotFoundError(f"{path.name} names the table {place[1]}, which is not saved.")
        return f"<!-- table: {place[1]} -->\n\n{markdown(rows)}\n\n<!-- end -->"

    return PLACE.sub(filled, path.read_text("utf-8"))


def processor() -> str:
    linux = Path("/proc/cpuinfo")
    named = linux.exists() and re.search(r"model name\s*: (.*)", linux.read_text())
    return named[1] if named else platform.processor() or platform.machine()


if __name__ == "__main__":
    publish()
