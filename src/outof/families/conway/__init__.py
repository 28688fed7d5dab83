"""The Conway-Maxwell families: P(k) ∝ exp(θk + ν c(k)), with θ chosen to give the mean.

c(k) is log C(n, k) for the binomial one, and −log k! for the Poisson one, which is held as n = ∞.

The Poisson one is Conway and Maxwell's (1962). The binomial one is in Shmueli et al. (2005) and
Kadane (2016). Parametrising by the mean follows Huang (2017).
"""
