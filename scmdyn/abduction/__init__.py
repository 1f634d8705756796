"""From a state-space model to draws of its posterior. It sees `scmdyn.model.stage` and no physics.

An iterated extended Kalman smoother finds the modes (`search`, `smoother`, `contact_hypotheses`).
Its Riccati recursion gives a closed-loop Laplace proposal around each (`riccati`, `proposal`), and
tempered SMC corrects that (`smc`).
"""
