"""PhD's architecture: frozen Stable Diffusion 1.5, conditioned by a ControlNet."""
