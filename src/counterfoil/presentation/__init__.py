"""One view of an operation, and the words for people and models."""
