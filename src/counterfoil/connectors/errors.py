"""How a connector request fails."""

from counterfoil.errors import CounterfoilError


class ConnectorError(CounterfoilError):
    """A connector request was refused or failed. What was connected before stays connected."""
