"""Layers from a cutout and a scene: placement, shadows, shading, blur, grain and inpainting."""
