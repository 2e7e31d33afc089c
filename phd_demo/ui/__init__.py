"""The page and its HTTP API. Only this package imports gradio."""
