"""One file for each part: its parameters, and its law, which every engine calls."""
