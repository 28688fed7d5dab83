"""Results as figures. These load matplotlib, so callers import them on demand."""
