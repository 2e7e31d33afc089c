"""Write what `deploy` uploads to DIRECTORY/app, and what Hugging Face adds to platform.txt."""

import shutil
import sys
from pathlib import Path

from huggingface_hub import SpaceCard

from phd_demo.cli.space_files import collect_space_files

output_directory = Path(sys.argv[1])
shutil.rmtree(output_directory / "app", ignore_errors=True)
for name, content in collect_space_files().items():
    path = output_directory / "app" / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.read_bytes() if isinstance(content, Path) else content)
card = SpaceCard.load(output_directory / "app/README.md").data
(output_directory / "platform.txt").write_text(f"gradio[oauth,mcp]=={card.sdk_version}\nspaces\n")
