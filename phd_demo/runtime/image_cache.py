"""Decoded images and the values derived from them, in one bounded cache keyed by content."""

from collections.abc import Callable, Hashable
from operator import attrgetter

from phd_demo.imaging.decoded_image import DecodedImage
from phd_demo.imaging.decoding import ImageSource, compute_source_digest, decode_image
from phd_demo.runtime.cache import ThreadSafeCache

_CAPACITY_BYTES = 512 << 20


class ImageCache:
    """Every value must have an `nbytes` attribute."""

    def __init__(self) -> None:
        self._cache = ThreadSafeCache(_CAPACITY_BYTES, attrgetter("nbytes"))

    def load_image(self, source: ImageSource | DecodedImage, role: str) -> DecodedImage:
        """Decode `source` unless its content is cached. Error messages call it `role`."""
        if isinstance(source, DecodedImage):
            return source
        digest = compute_source_digest(source, role)
        return self._cache.get_or_create((digest,), lambda: decode_image(source, role, digest))

    def get_or_derive[T](
        self, image: DecodedImage, key: tuple[Hashable, ...], derive: Callable[[], T]
    ) -> T:
        """Return the value that `derive` computes from `image`, cached under `key`."""
        return self._cache.get_or_create((image.digest, *key), derive)

    def evict_image(self, image: DecodedImage) -> None:
        """Remove `image` and every value whose key holds its digest."""
        self._cache.evict_matching(lambda key: image.digest in key)
