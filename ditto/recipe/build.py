"""From settings to a recipe. This is the only place that knows which rows meet which losses."""

from dataclasses import replace
from typing import Literal

from ditto.recipe.config import DittoConfig
from ditto.recipe.sources.long_answers import LongAnswers
from ditto.recipe.sources.loop_onsets import LoopOnsets
from ditto.recipe.sources.mined_repeats import MinedRepeats
from ditto.recipe.sources.pseudo_repetition import PseudoRepetition
from ditto.recipe.sources.right_repeats import RightRepeats
from ditto.recipe.sources.stuck_marks import Escape
from ditto.recipe.sources.task_answers import TaskAnswers
from ditto.recipe.stream import RowSource, Stream
from ditto.recipe.term import LossTerm
from ditto.recipe.terms.calibration import RepeatCalibration
from ditto.recipe.terms.cross_entropy import CopyCrossEntropy, CrossEntropy
from ditto.recipe.terms.ditto import Ditto
from ditto.recipe.terms.escape import Exit, Hold, Turn
from ditto.recipe.terms.ftpo import FinalTokenPreference
from ditto.recipe.terms.guided import AverseKL, Regret
from ditto.recipe.terms.kl import KL
from ditto.recipe.terms.ranking import Contrast, Relapse
from ditto.recipe.terms.same_choice import SameChoice
from ditto.recipe.terms.scalegrad import ScaleGrad
from ditto.recipe.terms.unlikelihood import SequenceUnlikelihood, TokenUnlikelihood

_COPY_ROW_TOKENS = 128


def build_recipe(config: DittoConfig) -> list[Stream]:
    """The streams whose losses are summed in an update, in the order in which they run."""
    with_the_data: Literal["all", "plain"] = "all" if config.combine else "plain"
    calibration = _weighted(RepeatCalibration(config.calibration)) if config.learn_data else []
    recipe = [Stream([], [_data_term(config), *calibration], updates=with_the_data)]
    if not config.penalises:
        return recipe
    if config.method == "ftpo":
        onsets = LoopOnsets(
            config.answer_tokens, config.answers_per_round, config.answer_reuse, config.mining_batch_size
        )
        return [*recipe, Stream([onsets], [FinalTokenPreference(1.0)], updates="penalty")]
    if config.mines_long_answers:
        return [*recipe, *_cure_streams(config)]
    if config.copy_share:
        terms = [CopyCrossEntropy(config.copy_weight), *_weighted(KL(config.anchor))]
        # Copy rows go with the data, unless no update has any.
        updates = "all" if config.mix == 1 else with_the_data
        copy_rows = RightRepeats(config.copy_share, config.copy_length, config.copy_tasks, config.whole_tasks)
        recipe.append(Stream([copy_rows], terms, updates=updates))
    return [*recipe, _penalty_stream(config)]


def _data_term(config: DittoConfig) -> LossTerm:
    weight = config.data_weight
    by_method = {
        "ditto": CrossEntropy(weight),
        "ftpo": CrossEntropy(weight),
        "ul_token": TokenUnlikelihood(weight, config.ul_alpha),
        "ul_token_seq": TokenUnlikelihood(weight, config.ul_alpha),
        "scalegrad": ScaleGrad(weight, config.scalegrad_gamma),
    }
    return by_method[config.method] if config.learn_data else KL(weight)


def _cure_streams(config: DittoConfig) -> list[Stream]:
    """In a fine-tune the starting weights do not know the user's task, so there the data alone holds the model."""
    is_fine_tune = config.learn_data
    answers = LongAnswers(
        new_tokens=config.answer_tokens,
        escape=Escape(config.turn_reach, config.exit_staleness, config.early_turns),
        per_round=config.answers_per_round,
        reuse=config.answer_reuse,
        batch_size=config.mining_batch_size,
        first_update=config.cure_after if is_fine_tune else 0,
        only_stuck=is_fine_tune,
    )
    escape = [Exit(config.exit_weight), *_weighted(Turn(config.turn_weight, config.strict_turns))]
    if is_fine_tune:
        mined = Stream([answers], escape, updates="penalty", reference="current", passes=config.answer_reuse)
        copy_rows, copy_loss = RightRepeats(config.task_share, _COPY_ROW_TOKENS), CopyCrossEntropy(config.task_weight)
        right_repeats = Stream([copy_rows], [copy_loss], updates="penalty", accompanies=True)
    else:
        hold = [Hold(config.hold), *_weighted(SameChoice(config.choice_weight))]
        mined = Stream([answers], [*escape, *hold], updates="penalty", passes=config.answer_reuse)
        tasks = TaskAnswers(config.task_share, config.answer_reuse, config.mining_batch_size)
        task_hold = [replace(term, weight=term.weight * config.task_weight) for term in hold]
        right_repeats = Stream([tasks], task_hold, updates="penalty", passes=config.answer_reuse)
    return [mined, right_repeats] if config.task_share else [mined]


def _penalty_stream(config: DittoConfig) -> Stream:
    is_ul_seq = config.method == "ul_token_seq"
    sources: list[RowSource] = []
    if config.pseudo_share:
        sources.append(PseudoRepetition(config.pseudo_share, config.units, config.row_length, config.free_repeats))
    if config.mined_share:
        sources.append(
            MinedRepeats(
                share=config.mined_share,
                every=config.mine_every,
                prefixes=config.mined_prefix,
                new_tokens=config.mined_tokens,
                ngram=config.ngram,
                near_repeats=config.near_repeats,
                steer=config.steer,
                lapse=config.lapse,
                as_ul_seq=is_ul_seq,
                counts_usage=config.overuse_aversion > 0,
            )
        )
    weight = config.penalty_weight
    penalty = SequenceUnlikelihood(weight) if is_ul_seq else Ditto(weight, config.decay, config.variant)
    guide = (config.aversion, config.end_aversion, config.overuse_aversion)
    guided = (AverseKL(config.anchor, *guide), Regret(config.regret, *guide))
    ranking = (Contrast(config.contrast, config.contrast_lifts), Relapse(config.relapse))
    terms = [penalty, *_weighted(*ranking, *guided)]
    return Stream(sources, terms, config.normalize, updates="penalty", look_back=config.aversion_tokens)


def _weighted(*terms: LossTerm) -> list[LossTerm]:
    """A term of weight 0 is left out, and with it what it would cost."""
    return [term for term in terms if term.weight]
