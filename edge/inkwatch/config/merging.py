"""Merges layers of settings values with pydantic-settings."""

from typing import Any

from pydantic_settings import BaseSettings, InitSettingsSource, PydanticBaseSettingsSource


def merge_layers(*layers: dict[str, Any]) -> dict[str, Any]:
    """Merge nested dictionaries key by key, without validating them. An earlier layer has priority."""

    class MergedValues(BaseSettings, extra="allow", case_sensitive=True):
        @classmethod
        def settings_customise_sources(
            cls, settings_cls: type[BaseSettings], *_: Any, **_default_sources: Any
        ) -> tuple[PydanticBaseSettingsSource, ...]:
            # The default sources are dropped, so that no environment variable or .env file changes a setting.
            return tuple(InitSettingsSource(settings_cls, layer) for layer in layers)

    return dict(MergedValues())
