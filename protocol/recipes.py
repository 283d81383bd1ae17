"""Checks the settings that were given for an expert against the dataclasses that declare them."""

import sys
from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Annotated, Any, Literal, get_args, get_origin

from msgspec import Meta, ValidationError, convert, inspect

from foreword.protocol.errors import InputError

_Finite = Annotated[float, Meta(gt=-sys.float_info.max, lt=sys.float_info.max)]


def filled(name: str, given: Mapping[str, Any], *classes: type[Any]) -> dict[str, Any]:
    """Return an expert's kind, under `model`, and every field of `classes`, given or default."""
    label, recipe = f"expert '{name}'", {"model": given.get("model", name)}
    for each in classes:
        recipe |= asdict(each())
    annotations = {field.name: field.type for each in classes for field in fields(each)}
    for key, value in given.items():
        if key not in recipe:
            raise InputError(f"{label}: no setting '{key}': choose from {', '.join(recipe)}")
        kind = _type_of(recipe[key], annotations.get(key))
        try:
            recipe[key] = convert(value, kind)
        except ValidationError as error:
            raise InputError(f"{label}: {_rule(key, kind, of_item='$[' in str(error))}") from None
    return {key: list(each) if isinstance(each, tuple) else each for key, each in recipe.items()}


def _type_of(default: Any, annotation: Any = None) -> Any:
    """Return a field's annotation if that gives a range or choices, or else its default's type."""
    if get_origin(annotation) in (Annotated, Literal):
        return annotation
    if isinstance(default, tuple | list):
        item = _type_of(default[0]) if default else bool | int | _Finite | str
        return list[item]  # type: ignore[valid-type]
    return _Finite if isinstance(default, float) else type(default)


def _rule(key: str, kind: Any, of_item: bool) -> str:
    """Say what a setting of this type must be, or what each item of it must be."""
    if get_origin(kind) is Literal:
        return f"'{key}' must be one of {', '.join(map(str, get_args(kind)))}"
    info: Any = inspect.type_info(kind)
    match info.item_type if of_item else info:
        case inspect.IntType(ge=low, le=high):
            allowed = f"a whole number{_range(low, high)}"
        case inspect.FloatType(ge=low, le=high):
            allowed = f"a number{_range(low, high)}"
        case inspect.CollectionType(min_length=low, max_length=high):
            allowed = f"a list with a length{_range(low, high)}" if low or high else "a list"
        case inspect.BoolType():
            allowed = "true or false"
        case inspect.StrType():
            allowed = "a string"
        case _:
            allowed = "a number or a string"
    return f"{'each of ' if of_item else ''}'{key}' must be {allowed}"


def _range(low: float | None, high: float | None) -> str:
    if low is None:
        return "" if high is None else f" up to {high}"
    return f" from {low} up" if high is None else f" from {low} to {high}"
