"""Line-mask seam repair (Truong et al., 2023)."""
