"""The entry point of a Hugging Face Space: built on import, and configured by the environment."""

import os

from phd_demo.pipeline import Pipeline
from phd_demo.ui.server import build_page, serve_until_stopped
from phd_demo.ui.settings import ServerSettings

if os.environ.get("SPACES_ZERO_GPU"):
    from phd_demo.ui.zerogpu import create_zerogpu_pipeline

    pipeline = create_zerogpu_pipeline()
else:
    pipeline = Pipeline()

server_settings = ServerSettings.parse_with_environment({})
demo = build_page(pipeline, server_settings)


def serve() -> None:
    serve_until_stopped(demo, server_settings)
