"""Public models on the Hugging Face Hub."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from threading import RLock
from typing import Any

from huggingface_hub import constants, hf_hub_download, try_to_load_from_cache
from huggingface_hub.errors import LocalEntryNotFoundError, RevisionNotFoundError
from safetensors import SafetensorError
from tqdm import tqdm

from phd_demo.errors import JobCancelledError, ModelError
from phd_demo.runtime.progress import get_progress_listener, report_progress

# transformers changes torch's global defaults while it builds a model.
MODEL_LOAD_LOCK = RLock()

# A mirror's setup may set this variable to decades, to mean no timeout. httpcore2 passes it to
# epoll, which overflows above 24 days, and then no connection can be opened.
_MAX_ETAG_TIMEOUT_SECONDS = 24 * 60 * 60
constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_ETAG_TIMEOUT_SECONDS)


@dataclass(frozen=True)
class HubModel:
    title: str  # for progress and error messages
    repository: str
    files: tuple[str, ...] = ("config.json", "model.safetensors")
    revision: str | None = None  # a commit hash; None follows the main branch

    @property
    def identifier(self) -> str:
        """For `CompositeResult.weights`. It names the loaded commit after `resolve_revision`."""
        return format_identifier(self.repository, self.revision)

    def resolve_revision(self) -> "HubModel":
        """Download the files that are not cached, and return this model at their commit."""
        return replace(self, revision=self._download_or_raise_model_error().name)

    def load_with[T](self, loader: Callable[[Path], T]) -> T:
        """Download the files that are not cached, and call `loader` on the snapshot directory."""
        snapshot_directory = self._download_or_raise_model_error()
        report_progress(f"Loading {self.title}")
        try:
            with MODEL_LOAD_LOCK:
                return loader(snapshot_directory)
        except (OSError, ValueError, SafetensorError) as error:
            raise ModelError(
                f"The cached copy of {self.title} is damaged; "
                f"run `hf download --force-download {self.repository} "
                f"--revision {snapshot_directory.name}`."
            ) from error

    def load_pretrained(self, model_class: Any, **options: Any) -> Any:
        """Return the transformers `model_class` in eval mode, with gradients disabled."""
        silence_transformers_logging()
        model = self.load_with(lambda path: model_class.from_pretrained(path, **options))
        return model.eval().requires_grad_(False)

    def download_snapshot(self) -> Path:
        """Return the cache directory that holds `files`. Its name is their commit hash.

        If `revision` is unavailable, the main branch is used: a mirror may serve nothing else,
        and an offline cache may hold nothing else.
        """
        try:
            return self._download_files(self.revision)
        except (LocalEntryNotFoundError, RevisionNotFoundError):
            if self.revision is None:
                raise
            return self._download_files(None)

    def _download_files(self, revision: str | None) -> Path:
        for name in self.files:
            path = revision and try_to_load_from_cache(self.repository, name, revision=revision)
            if not isinstance(path, str):
                report_progress(f"Downloading {self.title}")
                bar_class = _create_progress_bar_class(self.title)
                path = hf_hub_download(
                    self.repository, name, revision=revision, tqdm_class=bar_class
                )
            snapshot_directory = Path(path.removesuffix(name))
        return snapshot_directory

    def _download_or_raise_model_error(self) -> Path:
        try:
            return self.download_snapshot()
        except JobCancelledError:
            raise
        except Exception as error:  # HTTP, transport and disk errors share no narrower base
            raise ModelError(
                f"{self.title} could not be downloaded ({type(error).__name__}); check the "
                f"connection and the free disk space, or run `hf download {self.repository}`."
            ) from error


def resolve_source_revision(title: str, source: str, filename: str) -> str | None:
    """Return the commit to load for a setting's `source`, or None if that is a local path.

    `filename` is any file of the repository. The Hub client's errors are not translated.
    """
    if Path(source).exists():
        return None
    model = HubModel(title, source, (filename,), DEFAULT_SOURCE_REVISIONS.get(source))
    return model.download_snapshot().name


def format_identifier(source: str, revision: str | None) -> str:
    return f"{source}@{revision[:12]}" if revision else source


def silence_transformers_logging() -> None:
    """Hide warnings about unused weights, and progress bars, which would obscure our errors."""
    from transformers.utils import logging

    logging.set_verbosity_error()
    # `disable_progress_bar` would also disable huggingface_hub's download bars.
    logging.set_tqdm_hook(
        lambda factory, args, kwargs: factory(*args, **kwargs | {"disable": True})
    )


def _create_progress_bar_class(title: str) -> Any:
    """Return a tqdm class that reports to the calling thread's progress listener.

    A Xet download updates two instances from worker threads, so they share `max_fraction`.
    """
    listener, max_fraction = get_progress_listener(), 0.0

    class ReportingProgressBar(tqdm):
        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **kwargs | {"disable": True})

        def update(self, n: float | None = 1) -> None:
            nonlocal max_fraction
            self.n += n or 0
            if self.total and (fraction := min(1, self.n / self.total)) > max_fraction:
                max_fraction = fraction
                listener(f"Downloading {title}: {fraction:.0%}")

    return ReportingProgressBar


SAM2 = HubModel(
    "SAM 2.1", "facebook/sam2.1-hiera-tiny", revision="de431c4043854a71d8101e17995dfe596bf101a5"
)
SAM = HubModel(
    "SAM",
    "facebook/sam-vit-base",
    ("model.safetensors",),
    "70c1a07f894ebb5b307fd9eaaee97b9dfc16068f",
)
DINOV2 = HubModel(
    "DINOv2", "facebook/dinov2-small", revision="ed25f3a31f01632728cabb09d1542f84ab7b0056"
)
RESNET = HubModel(
    "ResNet-18",
    "timm/resnet18.a1_in1k",
    ("model.safetensors",),
    "491b427b45c94c7fb0e78b5474cc919aff584bbf",
)

# The commits of the repositories that settings name by default.
DEFAULT_SOURCE_REVISIONS = {
    "stable-diffusion-v1-5/stable-diffusion-v1-5": "451f4fe16113bff5a5d2269ed5ad43b0592e9a14",
    "lllyasviel/control_v11p_sd15_inpaint": "c96e03a807e64135568ba8aecb66b3a306ec73bd",
    "latent-consistency/lcm-lora-sdv1-5": "cf2fced511dbe7e26c8d1d397e728fbab875db4b",
    "madebyollin/taesd": "614f76814bbe30edbe2e627ace1c2234c81a2c0e",
    "openai/clip-vit-base-patch32": "3d74acf9a28c67741b2f4f2ea7635f0aaf6f0268",
}
