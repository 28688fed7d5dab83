"""One design and many outcomes, and differential abundance on top of that.

An outcome is one y-of-n response, such as a gene or a cell type, with a count in each sample. A block is a
set of samples that share a fixed effect, such as those of one donor. Arrays have a row an outcome.
"""
