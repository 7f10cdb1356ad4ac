"""Errors that a user can act on. Each message names the input and the cause."""


class LqarError(Exception):
    """Base of every error that the command prints as one line, without a traceback."""


class SettingsError(LqarError, ValueError):
    """A recipe, setting, option or device that cannot be used."""


class DataError(LqarError, ValueError):
    """A manifest, folder, array or set of labels that cannot be used."""


class VideoError(LqarError):
    """A video that cannot be read. Runs over many clips report it and carry on."""


class StoreError(LqarError):
    """A model or feature folder that cannot be read, or must not be overwritten."""


def check_ranges(settings: object, **limits: tuple[float, float]) -> None:
    """Refuse any of the named attributes that lies outside its (lowest, highest) value."""
    for name, (low, high) in limits.items():
        if not low <= (value := getattr(settings, name)) <= high:
            raise SettingsError(f"{name} must be from {low} to {high}, not {value}")
