"""Going on with a run that release 0.1 began."""

from dataclasses import asdict

from ditto.recipe.config import LONG_SETTINGS, DittoConfig


def as_released(config: DittoConfig) -> DittoConfig:
    """Today's settings for what release 0.1 did with those of `config`."""
    settings = {name: value for name, value in asdict(config).items() if name not in LONG_SETTINGS}
    settings["mining"] = "short"
    settings["normalize"] = "tokens" if config.mined_share else "repeats"
    if config.mix == 1 and not config.combine:
        settings["copy_share"] = 0.0
    return DittoConfig(**settings)
