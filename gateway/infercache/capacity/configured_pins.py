"""Reads the pins that the configuration file names."""

from infercache.capacity.pinned_request import Pin
from infercache.config.settings import Settings
from infercache.errors import ConfigError
from infercache.files.request_file import read_request
from infercache.transport.metadata import header_as_sent


def configured_pins(settings: Settings) -> list[Pin]:
    """Raises ConfigError if one of their files is unfit."""
    pins = []
    for index, wanted in enumerate(settings.pins):
        metadata = tuple(
            header_as_sent(name, value.get_secret_value())
            for name, value in wanted.metadata.items()
        )
        try:
            request = read_request(str(wanted.request))
            pins.append(Pin.of(request, metadata, wanted.metadata_files))
            pins[-1].headers()
        except ConfigError as error:
            raise ConfigError(f"pins[{index}]: {error}") from None
    return pins
