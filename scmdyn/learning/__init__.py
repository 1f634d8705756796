"""Learning neural parts and pooled unknowns from runs."""
