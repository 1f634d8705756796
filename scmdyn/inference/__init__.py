"""From runs to checked draws: it adapts the model, calls abduction, and says what is wrong."""
