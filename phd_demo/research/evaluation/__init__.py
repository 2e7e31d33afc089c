"""`phd-demo evaluate`: quality metrics on datasets with ground truth."""
