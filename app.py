"""The entry point of a Hugging Face Space."""

from phd_demo.ui.space import demo, serve

__all__ = ["demo"]

if __name__ == "__main__":
    serve()
