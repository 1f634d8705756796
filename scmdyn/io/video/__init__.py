"""From runs to frames, and from frames back to runs."""
