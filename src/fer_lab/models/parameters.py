"""Validates a candidate's parameters against a model's schema.

A schema is a frozen dataclass whose fields are annotated with constraints:

    @dataclass(frozen=True)
    class SvmParams:
        kernel: Literal["linear", "rbf"]
        c: PositiveFloat

    validate_params({"kernel": "rbf", "c": 2}, SvmParams).c  # 2
"""

from collections.abc import Sequence
from typing import Any, Literal, get_args, get_origin, get_type_hints

import pydantic

from fer_lab.errors import ImpossibleCandidate
from fer_lab.types import (
    Fraction,
    NonNegativeFloat,
    Params,
    ParamValue,
    PositiveFloat,
    PositiveFraction,
    PositiveInt,
)
from fer_lab.validation import get_type_adapter

# pydantic reports only the bound that a value violates. These state the whole rule.
_RULES: dict[object, str] = {
    PositiveFloat: "above 0",
    NonNegativeFloat: "0 or more",
    PositiveFraction: "above 0 and at most 1",
    Fraction: "from 0 to below 1",
    PositiveInt: "a whole number above 0",
}


def validate_params[Schema](params: Params, schema: type[Schema]) -> Schema:
    """Return `params` as an instance of `schema`, with every value unchanged.

    Nothing is coerced: "3" is not a number, 3.0 is not an int, and an int that is given for a
    float field stays an int. As in Python, a bool counts as a number.

    Args:
        params: A candidate's parameters.
        schema: A dataclass with one field per parameter.

    Raises:
        ImpossibleCandidate: A parameter is missing, unknown, or violates its constraint.
    """
    annotations = get_type_hints(schema, include_extras=True)
    _validate_names(params, list(annotations))
    for name, annotation in annotations.items():
        _validate_value(name, params[name], annotation)
    return schema(**params)


def validate_choice(name: str, value: ParamValue, choices: Sequence[ParamValue]) -> None:
    """Raise ImpossibleCandidate unless `value` is in `choices`.

    This is for choices that depend on a model's settings. Fixed choices are a `Literal` field.
    """
    if value not in choices:
        rule = f"one of {', '.join(map(str, choices))}"
        raise ImpossibleCandidate(f"{name} is {value!r} and must be {rule}")


def _validate_names(params: Params, expected_names: list[str]) -> None:
    problems = [f"{name} is missing" for name in expected_names if name not in params]
    problems += [f"{name} is unknown" for name in params if name not in expected_names]
    if problems:
        raise ImpossibleCandidate(
            f"{', '.join(problems)}: the parameters are {', '.join(expected_names)}"
        )


def _validate_value(name: str, value: ParamValue, annotation: Any) -> None:
    if get_origin(annotation) is Literal:
        validate_choice(name, value, get_args(annotation))
        return
    validated_value = value
    if isinstance(value, bool) and annotation is not bool:
        validated_value = int(value)  # strict mode would refuse a bool for a numeric field
    try:
        get_type_adapter(annotation).validate_python(validated_value, strict=True)
    except pydantic.ValidationError as error:
        violated_rule = error.errors()[0]["msg"].removeprefix("Input should be ")
        rule = _RULES.get(annotation, violated_rule)
        raise ImpossibleCandidate(f"{name} is {value!r} and must be {rule}") from None
