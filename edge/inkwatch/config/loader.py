"""Loads the settings, and reports each error with its file, its key and a hint."""

import difflib
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from inkwatch.config.settings import Settings
from inkwatch.errors import SettingsError


def load_settings(path: Path | None, overrides: Mapping[str, Any] | None = None) -> Settings:
    """Load the TOML file at `path`, if any, and apply `overrides` to it. Raise `SettingsError` if either is invalid.

    `overrides` has a nested mapping for each section. A value of None overrides nothing.
    """
    values = _drop_unset_values(overrides or {})
    if path:
        # pydantic-settings is slow to import, and neither the workers nor a command without --config need it.
        from inkwatch.config.merging import merge_layers

        values = merge_layers(values, _read_toml(path))
    try:
        return Settings.model_validate(values, context=path.parent if path else None)
    except ValidationError as error:
        prefix = f"{path}: " if path else ""
        # The cause is suppressed because it shows the rejected value, which may be a secret.
        raise SettingsError("\n".join(prefix + _format_error(details) for details in error.errors())) from None


def list_setting_keys(model: type[BaseModel] = Settings, prefix: str = "") -> list[str]:
    """Return the dotted key of every setting in `model`."""
    keys = []
    for name, field in model.model_fields.items():
        if isinstance(field.default, BaseModel):
            keys += list_setting_keys(type(field.default), f"{prefix}{name}.")
        else:
            keys.append(prefix + name)
    return keys


def _read_toml(path: Path) -> dict[str, Any]:
    # The TOML source of pydantic-settings would ignore a missing file and reject a byte order mark.
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise SettingsError(f"{path}: not UTF-8 text; save it as UTF-8") from error
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{path}: not valid TOML: {error}") from error


def _drop_unset_values(values: Mapping[str, Any]) -> dict[str, Any]:
    return {
        key: _drop_unset_values(value) if isinstance(value, Mapping) else value
        for key, value in values.items()
        if value is not None
    }


def _format_error(details: ErrorDetails) -> str:
    """Return `key: hint`. The rejected value is left out, because it may be a secret."""
    location = [str(part) for part in details["loc"]]
    match details["type"]:
        case "tuple_type":
            hint = "write it as a list, in [brackets]"
        case "extra_forbidden":
            closest_key = _find_closest_key(section=location[0], name=location[-1])
            hint = f"no such setting; did you mean {closest_key}?" if closest_key else "no such setting; remove it"
        case _:
            hint = details["msg"].removeprefix("Value error, ")
    return f"{'.'.join(location)}: {hint}" if location else hint


def _find_closest_key(section: str, name: str) -> str | None:
    """Return the key whose last component is most similar to `name`, preferring `section` if several share it."""
    keys_by_name: dict[str, str] = {}
    for key in sorted(list_setting_keys(), key=lambda key: not key.startswith(f"{section}.")):
        keys_by_name.setdefault(key.rpartition(".")[2], key)
    matches = difflib.get_close_matches(name.lower(), keys_by_name, n=1)
    return keys_by_name[matches[0]] if matches else None
