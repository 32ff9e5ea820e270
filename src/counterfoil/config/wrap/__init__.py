"""Rewrites a client's config so that counterfoil stands in front of each server, and back."""
