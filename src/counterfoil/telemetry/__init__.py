"""Traces, metrics and the webhook. A part that is off is never imported."""
