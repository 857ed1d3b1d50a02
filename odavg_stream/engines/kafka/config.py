"""Connection properties for librdkafka. Their values may be secret, so errors never show them."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

ENVIRONMENT_PREFIX = "ODAVG_KAFKA_"
_SETTING = re.compile(r"([\w.]+)\s*=\s*(.*)")
# Variables that Kubernetes and Docker set for a service whose name starts with odavg-kafka.
_SERVICE_LINK = re.compile(r"_(SERVICE_HOST|SERVICE_PORT(_.+)?|PORT(_\d+_.+)?)$")
_INTEGER_PROPERTY = "max.poll.interval.ms"  # Quix needs an int; librdkafka also accepts text


def read_config(path: str | os.PathLike[str] | None = None) -> dict[str, Any]:
    """Return librdkafka properties from a file of ``name=value`` lines and the environment.

    ``ODAVG_KAFKA_SASL_PASSWORD`` sets ``sasl.password``, and so on; it overrides the file.
    """
    try:
        text = "" if path is None else Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text") from None
    config: dict[str, Any] = {}
    # configparser would read an indented line as a continuation of the previous value.
    for line_number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if setting := _SETTING.fullmatch(line):
            config[setting[1].lower()] = setting[2]
        elif line and line[0] not in "#!":
            raise ValueError(f"{path}, line {line_number}: expected name=value")
    for name, value in os.environ.items():
        if name.startswith(ENVIRONMENT_PREFIX) and not _SERVICE_LINK.search(name):
            config[name.removeprefix(ENVIRONMENT_PREFIX).lower().replace("_", ".")] = value
    if _INTEGER_PROPERTY in config:
        if not config[_INTEGER_PROPERTY].strip().isdecimal():
            raise ValueError(f"bad Kafka settings: {_INTEGER_PROPERTY} must be an integer")
        config[_INTEGER_PROPERTY] = int(config[_INTEGER_PROPERTY])
    return config


def redact_values(message: str, config: Mapping[str, Any]) -> str:
    """Return a librdkafka error `message` with every value of `config` redacted."""
    # A name without a dot may be the second line of a wrapped secret.
    names = {name for name in config if "." in name or f'property "{name}"' in message}
    for value in sorted(filter(None, map(str, config.values())), key=len, reverse=True):
        message = re.sub(rf"(?<![\w.]){re.escape(value)}(?!\w|\.\w)", "...", message)
    message = re.sub(r'(?<=value )".*"(?= for )', '"..."', message, flags=re.DOTALL)
    return re.sub(r'"([^"]*)"', lambda text: text[0] if text[1] in names else '"..."', message)
