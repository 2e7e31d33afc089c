"""The stateless `/compose` endpoint."""

from inspect import Parameter, Signature
from typing import Any

import gradio as gr

from phd_demo.composition import JOB_SPECS, ComposeSettings, JobType
from phd_demo.engines.settings import EngineSettings
from phd_demo.engines.table import AUTO_ENGINE_NAME
from phd_demo.pipeline import Pipeline
from phd_demo.ui.request_validation import (
    create_output_path,
    show_errors_as_toasts,
    validate_upload_path,
)

_JOB_SPEC = JOB_SPECS[JobType.COMPOSE]


def _list_compose_parameters() -> list[Parameter]:
    kind = Parameter.POSITIONAL_OR_KEYWORD
    parameters = [
        Parameter(role, kind, default=None, annotation=gr.FileData) for role in _JOB_SPEC.roles
    ]
    for name, field in (EngineSettings.model_fields | ComposeSettings.model_fields).items():
        if name == "variations":  # a call returns one image; the next seed gives the next variation
            continue
        is_scalar = isinstance(field.default, int | float | str)
        annotation, default = (type(field.default), field.default) if is_scalar else (list, None)
        parameters.append(Parameter(name, kind, default=default, annotation=annotation))
    return parameters


def add_compose_endpoint(pipeline: Pipeline) -> None:
    """Its parameters have the names of `Pipeline.compose`'s, in its error messages too."""
    parameters = _list_compose_parameters()

    def compose(*values: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """Put a subject into a scene. Returns a PNG, and the engine, weights and notes."""
        arguments = {
            parameter.name: value
            for parameter, value in zip(parameters, values, strict=True)
            if value is not None
        }
        with show_errors_as_toasts(format_message=str):
            for role in _JOB_SPEC.roles:
                if role in arguments or role in _JOB_SPEC.required_roles:
                    file = arguments.get(role)
                    upload_path = file.get("path") if isinstance(file, dict) else file
                    arguments[role] = validate_upload_path(upload_path, role)
            result = pipeline.using(arguments.pop("engine", AUTO_ENGINE_NAME)).compose(**arguments)
            path = result.save(create_output_path("composite.png"))
        metadata = {"engine": result.engine, "weights": result.weights, "notes": result.notes}
        return gr.FileData(path=str(path), orig_name=path.name).model_dump(), metadata

    return_type = tuple[gr.FileData, dict]
    vars(compose)["__signature__"] = Signature(parameters, return_annotation=return_type)
    annotations = {parameter.name: parameter.annotation for parameter in parameters}
    compose.__annotations__ = annotations | {"return": return_type}
    gr.api(compose, api_name="compose", concurrency_id="compose")
