"""Builds the engine, telemetry and connectors from a config, for every door."""
