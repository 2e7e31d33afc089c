from contextlib import contextmanager

import pytest

from phd_demo.research.training import training_loop


@contextmanager
def interrupt_after_first_checkpoint():
    """Raise KeyboardInterrupt after the first checkpoint is saved, and expect it from the block."""
    save_checkpoint = training_loop.save_checkpoint

    def save_and_interrupt(*arguments):
        save_checkpoint(*arguments)
        raise KeyboardInterrupt

    with pytest.MonkeyPatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(training_loop, "save_checkpoint", save_and_interrupt)
        yield
