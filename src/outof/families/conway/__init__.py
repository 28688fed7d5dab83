"""The Conway-Maxwell families: P(k) ∝ exp(θk + ν c(k)), with θ chosen to give the mean.

c(k) is log C(n, k) for the binomial one, and −log k! for the Poisson one, which is held as n = ∞.
"""
