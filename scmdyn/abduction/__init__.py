"""From a state-space model to draws of its posterior: Kalman smoothing, then SMC."""
