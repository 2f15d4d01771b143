"""The versioned report, and its views."""
