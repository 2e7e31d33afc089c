"""Exception types. A UserError's message is one sentence with the cause and the remedy."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

# torch has no dedicated exception type for the CPU allocator, MPS, the CUDA driver or cuBLAS.
_ALLOCATION_FAILURE_MARKERS = "DefaultCPUAllocator", "out of memory", "_STATUS_ALLOC_FAILED"


class UserError(Exception):
    """Shown to the user without a traceback.

    `parameters` are the settings that the message names. The page replaces each with the label of
    its control.
    """

    def __init__(self, message: str = "", *, parameters: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.parameters = parameters


class InputError(UserError, ValueError):
    """An image, a file or a setting is invalid."""


class ModelError(UserError, RuntimeError):
    """A model could not be downloaded, loaded or run."""


class JobCancelledError(Exception):
    """Raised by a progress listener to cancel the job."""


def is_out_of_memory_error(error: BaseException) -> bool:
    """Return whether Python, NumPy, OpenCV or torch failed to allocate memory."""
    # A library that is not imported cannot have raised `error`.
    cv2, torch = sys.modules.get("cv2"), sys.modules.get("torch")
    if cv2 and isinstance(error, cv2.error):
        return bool(getattr(error, "code", None) == cv2.Error.StsNoMem)
    if isinstance(error, MemoryError) or (torch and isinstance(error, torch.OutOfMemoryError)):
        return True
    if isinstance(error, UserError) or not isinstance(error, RuntimeError):
        return False
    return any(marker in str(error) for marker in _ALLOCATION_FAILURE_MARKERS)


@contextmanager
def translate_memory_errors() -> Iterator[None]:
    """Raise ModelError in place of any library's allocation failure."""
    try:
        yield
    except Exception as error:
        if is_out_of_memory_error(error):
            raise ModelError("The machine ran out of memory; use smaller images.") from error
        raise
