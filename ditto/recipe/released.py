"""Going on with a run that release 0.1 began."""

from ditto.recipe.config import DittoConfig

# Release 0.1 had these settings and no others.
_RELEASED_SETTINGS = """decay mix variant penalty_weight contrast relapse combine pseudo_share units free_repeats
    row_length mined_share mine_every mined_prefix mined_tokens ngram near_repeats steer copy_share copy_weight
    copy_length anchor aversion learn_data data_weight method ul_alpha scalegrad_gamma""".split()  # noqa: SIM905


def as_released(config: DittoConfig) -> DittoConfig:
    """Today's settings for what release 0.1 did with those of `config`."""
    settings = {name: getattr(config, name) for name in _RELEASED_SETTINGS}
    settings["normalize"] = "tokens" if config.mined_share else "repeats"
    if config.mix == 1 and not config.combine:
        settings["copy_share"] = 0.0
    return DittoConfig.preset("v0.1", **settings)
