"""Algorithm 1 of Liu, Sun and Lim, "Counterfactual Dynamics Forecasting": learning from pairs."""
