"""`phd-demo bench`: time and memory, each relative to a baseline from the same run."""
