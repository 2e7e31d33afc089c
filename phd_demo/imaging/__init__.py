"""Arrays, geometry, color management, layers and image files."""
