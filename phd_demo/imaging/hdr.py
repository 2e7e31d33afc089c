"""Conversion to sRGB of images whose color space is given as CICP code points (ITU-T H.273)."""

from typing import NamedTuple

import cv2
import numpy as np

from phd_demo.imaging.arrays import RGB, Array

_PQ_TRANSFER, _HLG_TRANSFER = 16, 18
_REFERENCE_WHITE_NITS = 203  # ITU-R BT.2408; it becomes sRGB white
_HLG_PEAK_NITS, _HLG_SYSTEM_GAMMA = 1000, 1.2
_BT2020_LUMINANCE_WEIGHTS = np.array([0.2627, 0.6780, 0.0593], np.float32)
# Linear RGB to linear sRGB, by `color_primaries`: BT.2020 and Display P3.
_TO_SRGB_MATRICES = {
    9: [[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]],
    12: [[1.2249, -0.2249, 0.0], [-0.0421, 1.0421, 0.0], [-0.0196, -0.0786, 1.0983]],
}
_KNEE_LEVEL = 0.5  # linear values below it are never compressed
_PEAK_QUANTILE = 0.999
_STRIP_PIXEL_COUNT = 1 << 18
_ENCODING_TABLE_SIZE = 1 << 14


class Cicp(NamedTuple):
    color_primaries: int
    transfer_characteristics: int

    @property
    def is_hdr(self) -> bool:
        return self.transfer_characteristics in (_PQ_TRANSFER, _HLG_TRANSFER)

    @property
    def is_wide_gamut(self) -> bool:
        return self.color_primaries in _TO_SRGB_MATRICES


def convert_cicp_to_srgb(pixels: Array, cicp: Cicp) -> RGB:
    """Convert uint8 or uint16 HxWx3 `pixels`, compressing highlights above reference white."""
    signal_levels = np.linspace(0, 1, np.iinfo(pixels.dtype).max + 1)
    linear_levels = _linearize_signal(signal_levels, cicp.transfer_characteristics)
    decoding_table = linear_levels.astype(np.float32)
    matrix = np.array(_TO_SRGB_MATRICES.get(cicp.color_primaries, np.eye(3)), np.float32)
    levels = np.linspace(0, 1, _ENCODING_TABLE_SIZE)
    encoded_levels = np.where(
        levels <= 0.0031308, 12.92 * levels, 1.055 * levels ** (1 / 2.4) - 0.055
    )
    encoding_table = (255 * encoded_levels).round().astype(np.uint8)

    def convert_to_linear_srgb(encoded: Array) -> Array:
        linear = decoding_table[encoded]
        if cicp.transfer_characteristics == _HLG_TRANSFER:  # the OOTF: scene to display light
            linear *= ((linear @ _BT2020_LUMINANCE_WEIGHTS) ** (_HLG_SYSTEM_GAMMA - 1))[..., None]
            linear *= _HLG_PEAK_NITS / _REFERENCE_WHITE_NITS
        return np.maximum(cv2.transform(linear, matrix), 0)

    peak = 1.0
    if cicp.is_hdr:
        stride = max(1, min(pixels.shape[:2]) // 256)
        sample = convert_to_linear_srgb(pixels[::stride, ::stride])
        peak = float(np.quantile(sample.max(2), _PEAK_QUANTILE))
    converted = np.empty(pixels.shape, np.uint8)
    row_count = max(1, _STRIP_PIXEL_COUNT // pixels.shape[1])
    for top in range(0, len(pixels), row_count):
        linear = convert_to_linear_srgb(pixels[top : top + row_count])
        if peak > 1:
            linear = _compress_highlights(linear, _KNEE_LEVEL, peak)
        indices = (np.minimum(linear, 1) * (_ENCODING_TABLE_SIZE - 1) + 0.5).astype(np.uint16)
        converted[top : top + row_count] = encoding_table[indices]
    return converted


def _linearize_signal(signal: Array, transfer_characteristics: int) -> Array:
    """Decode `signal` in [0, 1]. HLG gives scene light; otherwise 1 is reference white."""
    if transfer_characteristics == _PQ_TRANSFER:  # SMPTE ST 2084
        root = signal ** (32 / 2523)
        ratio = np.maximum(root - 107 / 128, 0) / (2413 / 128 - 2392 / 128 * root)
        return ratio ** (8192 / 1305) * 10_000 / _REFERENCE_WHITE_NITS
    if transfer_characteristics == _HLG_TRANSFER:  # ITU-R BT.2100
        upper = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        return np.where(signal <= 0.5, signal**2 / 3, upper)
    return np.where(signal <= 0.04045, signal / 12.92, ((signal + 0.055) / 1.055) ** 2.4)


def _compress_highlights(linear: Array, knee: float, peak: float) -> Array:
    """Map [`knee`, `peak`] to [`knee`, 1] with the extended Reinhard curve, preserving hue."""
    maximum = np.maximum(np.maximum(linear[..., 0], linear[..., 1]), linear[..., 2]).clip(knee)
    excess, peak_excess = (maximum - knee) / (1 - knee), (peak - knee) / (1 - knee)
    compressed = knee + (1 - knee) * excess * (1 + excess / peak_excess**2) / (1 + excess)
    return linear * (np.minimum(compressed, 1) / maximum)[..., None]
