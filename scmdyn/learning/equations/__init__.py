"""`fit` for a scene with variables, inputs, deep networks or a user's modules."""
