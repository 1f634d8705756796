"""Getting tracked motion in."""
