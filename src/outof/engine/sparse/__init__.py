"""The blocked sparse Cholesky factorisation."""
