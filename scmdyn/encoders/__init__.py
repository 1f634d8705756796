"""Networks, trained on simulated runs, that read a posterior off a run in one pass."""
