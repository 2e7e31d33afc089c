"""Alpha and foreground estimation along a mask's edge."""
