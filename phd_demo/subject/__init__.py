"""Cutout extraction: segmentation, matting and seam repair."""
