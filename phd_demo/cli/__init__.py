"""The `phd-demo` command."""
