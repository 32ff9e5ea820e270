"""The subset of the GitHub Copilot SDK protocol that counterfoil serves. `table` lists it."""
