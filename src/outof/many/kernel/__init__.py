"""The compiled fits of one outcome after another, at each of many dispersions."""
