"""The named recipes. Each spells out every setting that it reads, so a new default changes none of them."""

from typing import Any

# Plain MLE: every part is off.
_NO_PARTS: dict[str, Any] = {
    "mining": "short",
    "method": "ditto",
    "mix": 0.0,
    "combine": False,
    "learn_data": True,
    "data_weight": 1.0,
    "mined_share": 0.0,
    "copy_share": 0.0,
    "contrast": 0.0,
    "relapse": 0.0,
    "anchor": 0.0,
    "regret": 0.0,
}
# What a part is like once a preset, or a change to one, switches it on. The first eight are those of Xu et al.
_SHAPE_OF_PARTS: dict[str, Any] = {
    "decay": 0.5,
    "variant": "abs",
    "penalty_weight": 1.0,
    "normalize": "repeats",
    "pseudo_share": 1.0,
    "units": ("sentence",),
    "free_repeats": 0,
    "row_length": None,
    "mine_every": 16,
    "mined_prefix": (8, 16, 32, 48),
    "mined_tokens": 96,
    "ngram": 3,
    "near_repeats": True,
    "steer": 0.6,
    "lapse": 0.0,
    "copy_weight": 3.0,
    "copy_length": 128,
    "copy_tasks": 0.0,
    "aversion": 4.5,
    "aversion_tokens": None,
    "end_aversion": 0.0,
    "ul_alpha": 1.0,
    "scalegrad_gamma": 0.2,
}
_FIRST_RECIPE: dict[str, Any] = {
    "mix": 1.0,
    "combine": True,
    "normalize": "tokens",
    "variant": "clip",
    "penalty_weight": 2.0,
    "contrast": 6.0,
    "relapse": 2.0,
    "pseudo_share": 0.15,
    "units": ("sentence", "phrase", "word", "line"),
    "free_repeats": 1,
    "row_length": 48,
    "mined_share": 1.0,
    "copy_share": 0.5,
    "anchor": 1.5,
}
_PARTS: dict[str, dict[str, Any]] = {
    "v0.1": _FIRST_RECIPE,
    "prose": {
        **_FIRST_RECIPE,
        "data_weight": 4.0,
        "relapse": 6.0,
        "pseudo_share": 0.3,
        "mined_tokens": 256,
        "lapse": 0.005,
        "copy_share": 1.0,
        "copy_tasks": 0.5,
        "anchor": 0.6,
        "aversion": 2.5,
        "aversion_tokens": 96,
        "regret": 1.4,
    },
    "paper": {"mix": 0.5},
    "mle": {},
    "ul_token": {"method": "ul_token"},
    "ul_token_seq": {
        "method": "ul_token_seq",
        "mix": 0.5,
        "normalize": "tokens",
        "pseudo_share": 0.0,
        "mined_share": 1.0,
        "mine_every": 1,
        "mined_prefix": (50,),
        "mined_tokens": 100,
        "ngram": 4,
        "near_repeats": False,
        "steer": 0.0,
    },
    "scalegrad": {"method": "scalegrad"},
}

_FTPO: dict[str, Any] = {
    "mining": "long",
    "method": "ftpo",
    "mix": 1.0,
    "learn_data": False,
    "data_weight": 1.0,
    "answer_tokens": 512,
    "answers_per_round": 64,
    "answer_reuse": 1,
    "mining_batch_size": 64,
}

PRESETS = {name: _NO_PARTS | _SHAPE_OF_PARTS | parts for name, parts in _PARTS.items()} | {"ftpo": _FTPO}
