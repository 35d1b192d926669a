"""The Bayesian solvers, which need no training and give a posterior."""
