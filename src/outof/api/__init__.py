"""The public verbs and result classes: thin fronts over the layers below."""
