"""The choice of segmenter."""

from typing import Literal

from phd_demo.runtime.settings_group import SettingsGroup, define_choice_field

SegmenterName = Literal["sam2", "sam", "u2net"]


class SegmenterSettings(SettingsGroup):
    cutter: SegmenterName = define_choice_field("sam2", "Cutter", "The segmentation model.")
