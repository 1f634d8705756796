"""Following bodies through footage. Start at `tracker.py`.

Places are (column, row) in the whole picture, with pixels' centres at whole numbers.
"""
