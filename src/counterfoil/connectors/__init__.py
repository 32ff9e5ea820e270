"""Connectors: OAuth-protected servers from a catalog, connected per account. Experimental."""
