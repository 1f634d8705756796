"""Tracks from the tables that tracking programs export. A table passes through these in order:

- `sources`, `text`: a file, sheet or DataFrame as rows of cells
- `sections`: the stretches of data in those rows, each under its header
- `header`, `layouts`, `names`, `bodies`: what each column holds, and for which body
- `points`, `clocks`: which of those columns are read
- `rows`, `cells`: the numbers in them
- `tracks`: those numbers by frame and body
- `conversion`, `rotations`, `units`: seconds, metres and quaternions
- `joining`: the bodies of all sections and files, on one clock
"""
