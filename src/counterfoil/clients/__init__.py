"""What is particular to each agent client, as data. Importing it costs almost nothing."""

from counterfoil.clients.profiles import (
    PROFILES,
    UNKNOWN_CLIENT,
    ClientProfile,
    agent_in,
    profile_named,
)

__all__ = ["PROFILES", "UNKNOWN_CLIENT", "ClientProfile", "agent_in", "profile_named"]
