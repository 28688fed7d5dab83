"""The test of each outcome: beta-binomial scores, a robust regression of them, and a moderated F.

Throughout, mu is a mean proportion, v is mu (1 − mu), and theta is the working dispersion: the beta's
precision is phi = 1 / (exp(theta) v), so exp(theta) is about the variance of the samples' true logits.
No outcome's numbers depend on which others share its batch.
"""
