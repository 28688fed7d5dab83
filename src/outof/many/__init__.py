"""One design and many outcomes, and differential abundance on top of that.

An outcome is one y-of-n response, such as a gene or a cell type, with a count in each sample. Throughout:

- mu is a mean proportion, and an outcome's `variance` is mu (1 − mu).
- theta is an outcome's dispersion on a log scale; larger is more variable. `kernel/rows.py` defines it.
- A block is a set of samples that share an effect, such as those of one donor.
- log F is log(1 + the variance between random blocks / the sampling variance of a block's mean).
"""
