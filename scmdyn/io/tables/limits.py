"""The most that `read_tracks` takes. An hour of 20 markers at 100 Hz has 2.2e7 positions."""

from scmdyn._errors import InputError

MOST_BYTES = 2 * 10**9
MOST_WORKBOOK_BYTES = 3 * 10**8  # unpacked
MOST_COLUMNS = 10_000
MOST_BODIES = 10_000
MOST_FRAMES = 10**7
MOST_NUMBERS = 10**8
MOST_SECTIONS = 10_000
#: A header lies within this many rows and characters of the data or title before it.
TOP_ROWS, MOST_TOP_CHARACTERS = 300, 4 * 10**6


def within(count: int, most: int, what: str, name: str, cure: str = "Split it.") -> None:
    if count > most:
        raise InputError(f"{name} has {count:,} {what}, and the limit is {most:,}. {cure}")


def grid_within(frames: int, bodies: int, fields: int, name: str) -> None:
    cure = "Pick some bodies with bodies=, or split it."
    within(frames, MOST_FRAMES, "frames", name)
    within(bodies, MOST_BODIES, "bodies", name, cure)
    what = f"values ({bodies:,} bodies in {frames:,} frames)"
    within(frames * bodies * fields, MOST_NUMBERS, what, name, cure)
