"""The gallery, the package and the manual."""

import csv
from pathlib import Path

from phd_demo.cli.deploy_settings import DeploySettings
from phd_demo.composition import ComposeSettings
from phd_demo.engines.settings import ModelSettings
from phd_demo.formats.example_manifest import EXAMPLES_DIRECTORY, read_examples
from phd_demo.research.evaluation.settings import EvaluationSettings
from phd_demo.ui.settings import ServerSettings

ROOT = Path(__file__).parents[1]
PACKAGE = ROOT / "phd_demo"


def test_examples_have_valid_settings_thumbnails_and_credits():
    with (EXAMPLES_DIRECTORY / "CREDITS.csv").open(encoding="utf-8") as file:
        credited = {EXAMPLES_DIRECTORY / row["file"] for row in csv.DictReader(file)}
    examples = read_examples()
    assert len(examples) >= 8
    assert credited == {path for example in examples for path in (example.scene, example.subject)}
    assert all(
        ComposeSettings.parse(e.settings).box and e.thumbnail_path.is_file() for e in examples
    )


def test_shipped_weights_are_small_and_have_cards():
    files = list(PACKAGE.glob("weights/*.safetensors"))
    assert files
    assert all(file.stat().st_size <= 10**7 and file.with_suffix(".md").is_file() for file in files)


def test_manual_documents_every_setting():
    manual = "".join(page.read_text("utf-8") for page in ROOT.glob("docs/*.md"))
    groups = ComposeSettings, ModelSettings, ServerSettings, DeploySettings, EvaluationSettings
    spellings = [(f"`{n}`", f"`--{n.replace('_', '-')}") for g in groups for n in g.model_fields]
    assert not [name for name, flag in spellings if name not in manual and flag not in manual]
