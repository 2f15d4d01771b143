"""Starts a probe, locally or in the sandbox."""
