"""MCP in both eras: legacy (to 2025-11-25, stateful) and modern (2026-07-28, stateless)."""
