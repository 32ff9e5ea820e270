"""Reads the files that users already have, and assembles an engine from them."""
