"""Finds the one mechanism that differs in new runs, and learns it again."""
