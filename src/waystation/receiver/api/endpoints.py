"""The endpoints, from which both the routes and the OpenAPI document are made."""

from collections.abc import Callable
from importlib.metadata import version
from typing import Any, Final, NamedTuple

import msgspec

from waystation.receiver.api import answers, forms, parameters
from waystation.receiver.api.problems import PROBLEMS, Status

DOCUMENT_PATH: Final = "/openapi.json"
_SCHEMA: Final = "#/components/schemas/{name}"
_ANYWHERE: Final[tuple[Status, ...]] = (400, 401, 429, 503)


class Endpoint(NamedTuple):
    path: str
    summary: str
    answer: Callable[[answers.Reader, Any], object]
    query: type[parameters.Query]
    form: object
    problem: Status  # besides those that can come from anywhere


ENDPOINTS: Final = (
    Endpoint(
        "/v1/records",
        "Records in time order. Only valid ones, unless all are asked for.",
        answers.records,
        parameters.RecordsQuery,
        forms.RecordPage,
        410,
    ),
    Endpoint(
        "/v1/records/{key}",
        "One record, with every decision and every gateway's claim behind it.",
        answers.record,
        parameters.RecordQuery,
        forms.Trace,
        404,
    ),
    Endpoint(
        "/v1/changes",
        "Every record that is new or has changed, also the invalid and the retracted.",
        answers.changes,
        parameters.ChangesQuery,
        forms.ChangePage,
        410,
    ),
    Endpoint(
        "/v1/derived",
        "Derived results of one kind in the order of their starts. Of a rollup, each metric.",
        answers.derived,
        parameters.DerivedQuery,
        forms.DerivedPage,
        410,
    ),
    Endpoint(
        "/v1/devices",
        "Devices with their liveness, in the order in which they were first heard.",
        answers.devices,
        parameters.DevicesQuery,
        forms.DevicePage,
        410,
    ),
    Endpoint(
        "/v1/devices/{device:path}/state",  # a name may hold a slash
        "A device's latest value of each field, with both of its times.",
        answers.state,
        parameters.StateQuery,
        dict[str, forms.Field],
        404,
    ),
    Endpoint(
        "/v1/gateways",
        "Gateways by name, with their latest heartbeats.",
        answers.gateways,
        parameters.PageQuery,
        forms.GatewayPage,
        410,
    ),
)


def document() -> dict[str, Any]:
    kinds = [forms.Problem, *(each.form for each in ENDPOINTS)]
    (problem, *schemas), components = msgspec.json.schema_components(kinds, ref_template=_SCHEMA)
    paths = {
        each.path.replace(":path", ""): {"get": _operation(each, schema, problem)}
        for each, schema in zip(ENDPOINTS, schemas, strict=True)
    }
    return {
        "openapi": "3.1.0",
        "info": {"title": "Waystation read API", "version": version("waystation")},
        "security": [{"reader": []}],
        "paths": paths,
        "components": {
            "schemas": components,
            "securitySchemes": {"reader": {"type": "http", "scheme": "bearer"}},
        },
    }


def _operation(endpoint: Endpoint, schema: object, problem: object) -> dict[str, Any]:
    statuses = sorted((*_ANYWHERE, endpoint.problem))
    return {
        "operationId": endpoint.answer.__name__,
        "summary": endpoint.summary,
        "parameters": [_parameter(endpoint, f) for f in msgspec.structs.fields(endpoint.query)],
        "responses": {"200": _response("The answer.", schema)}
        | {str(status): _response(PROBLEMS[status][1], problem) for status in statuses},
    }


def _parameter(endpoint: Endpoint, field: msgspec.structs.FieldInfo) -> dict[str, Any]:
    schema = msgspec.json.schema(field.type)
    schema = schema.get("anyOf", [schema])[0]  # a query has no null: one leaves the parameter out
    if field.default not in (None, msgspec.NODEFAULT):
        schema["default"] = field.default
    return {
        "name": field.encode_name,
        "in": "path" if f"{{{field.name}" in endpoint.path else "query",
        "required": field.required,
        "description": schema.pop("description"),
        "schema": schema,
    }


def _response(description: str, schema: object) -> dict[str, Any]:
    return {"description": description, "content": {"application/json": {"schema": schema}}}
