"""Scene analysis."""
