"""Trials of class predictors: the tree of Network of Experts, and its baselines."""
