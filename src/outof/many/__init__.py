"""One design and many outcomes, and differential abundance on top of that."""
