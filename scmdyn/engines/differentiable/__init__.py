"""The engine in torch, for gradients and for forces that users write."""
