"""Upgrading the header of a model file or checkpoint to the current format. See `docs/formats.md`."""

from typing import Any

from stylekit.config.loading import drop_removed_keys


def migrate_header(header: dict[str, Any], version: int) -> None:
    """Upgrade `header` in place. Added keys need no step if their defaults give the earlier behavior.

    Values of the wrong type are left for the caller's validation to report.
    """
    # A model file has a `model` section of its own, and one in its training config.
    for settings in (header, header.get("config")):
        if not isinstance(settings, dict) or not isinstance(model := settings.get("model"), dict):
            continue
        if version < 4 and model.get("architecture") == "painter":
            model["residual"] = True  # Every painter was, and the key did not exist.
        if version < 6 and model.get("architecture") in ("painter", "universal"):
            model["revision"] = 1
        if version < 5:
            drop_removed_keys(settings)
