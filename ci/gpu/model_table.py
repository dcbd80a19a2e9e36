"""Prints the table of docs/models.md, from the logs of vllm-models and vllm-model-selection."""

import argparse
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from builder.on_pc.checks import reported_facts


def _verdict(facts: Any) -> str:
    if facts is None:
        return "Not run"
    if "refused" in facts:
        return "Refused"
    return "Passes" if "median error" in facts else "Finds its kernels"


def table(cards: Mapping[str, Mapping[str, Any]]) -> Iterator[str]:
    """Give one row to the cases of a family that fare alike. Each has run on some GPU."""
    ran = {case for cases in cards.values() for case in cases if isinstance(cases[case], dict)}
    rows = defaultdict(list)
    for case in sorted(ran):
        family, _, changes = case.partition("+")
        verdicts = (_verdict(cases.get(case)) for cases in cards.values())
        rows[family, *verdicts].append(f"`{changes}`" if changes else "16 bits")
    yield f"| Family | Formats and options | {' | '.join(cards)} |"
    yield "|---" * (2 + len(cards)) + "|"
    for (family, *cells), formats in sorted(rows.items(), key=lambda row: row[0][0]):
        yield f"| `{family}` | {', '.join(formats)} | {' | '.join(cells)} |"


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--card", nargs=2, action="append", required=True, metavar=("TITLE", "LOG"))
    cards: dict[str, dict[str, Any]] = defaultdict(dict)
    for title, log in parser.parse_args(arguments).card:
        try:
            facts = reported_facts(Path(log).read_text("utf-8", errors="replace"))
        except OSError as error:
            parser.error(f"{log} cannot be read ({error.strerror}). Name a check's log.")
        if not facts or "not checked" in facts:
            parser.error(f"{log} has no results. Name the log of a run that passed.")
        cards[title] |= facts
    print(*table(cards), sep="\n")


if __name__ == "__main__":
    main()
