"""A small diffusion model over fields of color transforms."""
