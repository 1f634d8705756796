"""CoPhyNet and TransCoPhy: forecasters that are learned from pairs of runs alone."""
