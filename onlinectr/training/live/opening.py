"""Opens what `--follow` or `--clicks` names: a topic, a table, or else files."""

from collections.abc import Callable
from typing import NamedTuple

from onlinectr.errors import UsageError
from onlinectr.logs.kafka.settings import KafkaSettings, is_topic
from onlinectr.logs.lake.table_folders import table_at
from onlinectr.logs.lake.table_record import TableRecord
from onlinectr.logs.sources.record import FileRecord
from onlinectr.options.config import Config
from onlinectr.schema import Schema
from onlinectr.support.saved import SavedComponents
from onlinectr.training.live.file_source import FileSource, follower_of
from onlinectr.training.live.live_source import FollowedLog
from onlinectr.training.live.table_source import TableSource

CLICK_ENTRIES = "click_files", "click_tables", "click_topics"


class LogRole(NamedTuple):
    """What differs between a log of impressions and one of clicks."""

    prefix: str  # of its entries among a model's saved components
    time: str | None  # the column
    titles: tuple[str, ...]  # as an option gives them
    columns: tuple[str, ...] = ()  # the model's


def open_impressions(
    path: str, config: Config, schema: Schema | None, saved: SavedComponents, stopped: Callable[[], bool]
) -> FollowedLog:
    time, columns = (schema.time, schema.columns) if schema else (config.roles.time, ())
    return _open(path, LogRole("", time, config.layout.columns, columns), config, saved, stopped)


def open_clicks(config: Config, saved: SavedComponents) -> FollowedLog:
    options = config.joining
    return _open(
        str(options.outcome_log), LogRole("click_", options.click_time, options.click_columns), config, saved, bool
    )


def _open(path: str, role: LogRole, config: Config, saved: SavedComponents, stopped: Callable[[], bool]) -> FollowedLog:
    files, tables, topics = (role.prefix + kind for kind in ("files", "tables", "topics"))
    if is_topic(path):
        settings = KafkaSettings.of(path, config.following.kafka_config)
        try:
            from onlinectr.training.live.topic_source import TopicSource
        except ImportError:
            raise UsageError("a Kafka topic needs confluent-kafka: pip install 'onlinectr[kafka]'") from None
        return TopicSource(settings, saved, topics, role.titles)
    if path != "-" and (table := table_at(path)):
        record = TableRecord(saved, tables)
        return TableSource(record.backlog(table, role.time, FileRecord.load(saved[files]), role.columns), record)
    if "://" in path:
        raise UsageError("of URLs, --follow takes a Kafka topic or a Delta or Iceberg table. For files, use --resume")
    return FileSource(follower_of(path, FileRecord.load(saved.take(files)), config, stopped), saved, files)
