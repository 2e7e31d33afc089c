"""`phd-demo batch`: composite many cases, and write their images and one report."""
