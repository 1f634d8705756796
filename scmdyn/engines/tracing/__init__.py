"""Turns a torch function of some arrays into machine code on flat arrays.

`recording` runs the function once and writes its operations on a `tape`, by the `rules`. `codegen`
compiles the tape, and `compiling` checks the result against the function.
"""
