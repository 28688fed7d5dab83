"""The classes that the public verbs return."""
