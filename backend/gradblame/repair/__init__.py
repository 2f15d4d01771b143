"""Findings, to candidate patches, to verdicts."""
