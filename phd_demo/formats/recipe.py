"""The recipe: a result's settings and provenance, as JSON. Its field names are stored keys."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from phd_demo.composition import JOB_SPECS, JobType
from phd_demo.engines.table import EngineName
from phd_demo.errors import InputError
from phd_demo.subject.settings import SegmenterName

RECIPE_VERSION = 1


class Recipe(BaseModel):
    """Everything that a result depends on, except its input images."""

    model_config = ConfigDict(frozen=True, extra="forbid", str_max_length=2000)

    version: int = Field(ge=1, le=RECIPE_VERSION)
    program: str  # the version of phd-demo
    job: JobType
    engine: EngineName
    cutter: SegmenterName
    weights: str
    settings: dict[str, Any]  # defaults included, so that a changed default has no effect
    picture: str  # SHA-256 of the pixels of the edited window


def parse_recipe(values: Any, file_name: str) -> Recipe:
    """Validate untrusted JSON `values`.

    Raises InputError for a newer version or an invalid setting, and otherwise ValidationError.
    """
    try:
        recipe = Recipe.model_validate(values)
    except ValidationError as error:
        if any(e["loc"] == ("version",) and e["type"] == "less_than_equal" for e in error.errors()):
            raise InputError(f"{file_name} is from a newer phd-demo; upgrade to open it.") from None
        raise
    # This rejects unknown keys, such as `region`, which would name a file to read.
    settings = JOB_SPECS[recipe.job].settings_class.parse(recipe.settings)
    return recipe.model_copy(update={"settings": settings.model_dump()})
