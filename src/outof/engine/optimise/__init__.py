"""Finding the highest peak of an objective."""
