"""The messages of the protocols that counterfoil speaks."""
