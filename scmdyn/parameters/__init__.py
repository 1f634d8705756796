"""What a parameter may be: a number, a prior, a shared unknown, or computed from others."""
