"""The distribution that an estimate is referred to."""
