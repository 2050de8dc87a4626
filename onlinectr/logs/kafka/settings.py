"""A topic's URL, and librdkafka's properties from `--kafka-config`."""

import re
from dataclasses import dataclass, field
from typing import Self

from onlinectr.errors import UsageError

URL = re.compile(r"kafka://([\w.\-:,\[\]]+)/([A-Za-z0-9._-]+)/?")
SECRET = re.compile(r"password|passphrase|secret|username|jaas|token|ssl\.key\.pem|oauthbearer\.(config|ext|assert)")


def is_topic(path: str) -> bool:
    return path.startswith("kafka://")


@dataclass(frozen=True)
class KafkaSettings:
    name: str  # the URL, which has no credentials
    topic: str
    properties: dict[str, str] = field(repr=False)

    @classmethod
    def of(cls, url: str, config_path: str | None) -> Self:
        if not (parts := URL.fullmatch(url)):  # it isn't quoted, since it may have a password in it
            raise UsageError(
                "a topic is named as kafka://HOST:PORT/TOPIC, with commas between several brokers. Credentials and "
                "other properties go in the file of --kafka-config"
            )
        stated = read_properties(config_path) if config_path else {}
        return cls(url, parts[2], stated | {"bootstrap.servers": parts[1]})

    def redacted(self, text: str) -> str:
        """librdkafka's errors may quote a property's value."""
        secrets = (value for name, value in self.properties.items() if value and SECRET.search(name))
        for secret in sorted(secrets, key=len, reverse=True):
            text = text.replace(secret, "***")
        return text


def read_properties(path: str) -> dict[str, str]:
    """Lines of `name=value`, as kcat reads them."""
    try:
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            lines = [line.strip() for line in file]
    except OSError as error:
        raise UsageError(f"--kafka-config: can't read {path}: {error.strerror}") from None
    properties = {}
    for number, line in enumerate(lines, 1):
        if found := re.fullmatch(r"([a-z][a-z0-9_]*(?:\.[a-z0-9_]+)+|debug|log_level|acks)\s*=\s*(.*)", line):
            properties[found[1]] = found[2]
        elif line and not line.startswith("#"):
            raise UsageError(f"--kafka-config: {path}, line {number} is not a property, as in security.protocol=ssl")
    return properties
