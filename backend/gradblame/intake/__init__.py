"""Turns an upload, a paste, a notebook or an archive into a validated project."""
