"""Keeping the warnings of a run, so that its report can show them."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager


class _Collector(logging.Handler):
    """Keeps each distinct warning once, in order."""

    def __init__(self, warnings: list[str]) -> None:
        super().__init__(logging.WARNING)
        self._warnings = warnings

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._warnings:
            self._warnings.append(message)


@contextmanager
def collected_warnings(warnings: list[str]) -> Iterator[list[str]]:
    """Add to `warnings` those that ditto gives inside the block."""
    logger, collector = logging.getLogger("ditto"), _Collector(warnings)
    logger.addHandler(collector)
    try:
        yield warnings
    finally:
        logger.removeHandler(collector)
