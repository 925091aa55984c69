"""The tables of each kind of result."""

from collections.abc import Mapping

from ditto.evaluation.checklist import MEASURES
from ditto.report.table import Table, measures_table, with_interval
from ditto.storage import Json

_HEADLINE = ("loop_rate", "never_ends", "tasks_kept", "same_choice", "content", "rep_4_words")
_COMPARED = (*_HEADLINE, "mauve", "perplexity", "accuracy", "rep_4", "rep_sen")
_COMPARED_HARMS = ("near_repeat", "copy_quotation", "copy_structured", "surprise", "length")


def before_after_table(results: Json) -> Table:
    columns = {"Before": results["before"], "After": results["after"], "Human": results["human"]}
    return measures_table("Before and after", MEASURES, columns, results["verdict"]["harms"])


def comparison_table(methods: Mapping[str, Json]) -> Table:
    """A row per method: the paper's columns, the harm checks and the time taken."""
    wanted = (*_COMPARED, "rouge1", "rouge2", "rougeLsum", *_COMPARED_HARMS)
    names = [name for name in wanted if any(name in result for result in methods.values())]

    def cell(result: Json, name: str) -> str:
        # Methods differ so little in ROUGE that the figure means nothing without its interval.
        return with_interval(result, name, MEASURES[name]) if "rouge" in name else MEASURES[name].text(result.get(name))

    rows = [
        [method, *(cell(result, name) for name in names), _minutes(result.get("seconds"))]
        for method, result in methods.items()
    ]
    return Table("Methods", ["Method", *(MEASURES[name].label for name in names), "Minutes"], rows)


def probe_table(corpora: Json) -> Table:
    copies = len(next(iter(corpora.values()))["tp"])
    shown = sorted({copy for copy in (0, 1, 2, 5, 10, 20, 50) if copy < copies} | {copies - 1})
    rows = [
        [f"{corpus} {curve.upper()}", *(f"{values[copy]:.2f}" for copy in shown)]
        for corpus, curves in corpora.items()
        for curve, values in curves.items()
    ]
    return Table("Self-reinforcement by copy", ["Curve", *map(str, shown)], rows)


def neuron_tables(result: Json) -> list[Table]:
    top = [[str(n["layer"]), str(n["index"]), f"{n['delta']:.3f}"] for n in result["neurons"][:10]]
    counts = zip(result["per_layer"], *result["heads"].values(), strict=False)
    layers = [[str(layer), *map(str, row)] for layer, row in enumerate(counts)]
    tables = [
        Table(f"Top neurons on {result['texts']} looping texts", ["Layer", "Index", "Δ"], top),
        Table("Per layer", ["Layer", "Repetition neurons", "Induction heads", "Self-finding heads"], layers),
    ]
    for kind, experiment in result["interventions"].items():
        rows = [
            [str(row["k"]), _loops_in(row, "top"), _loops_in(row, "random")]
            + [MEASURES["perplexity"].text(row[key]) for key in ("top_perplexity", "random_perplexity")]
            for row in experiment["rows"]
        ]
        unchanged = MEASURES["perplexity"].text(experiment["perplexity"])
        loops = f"{experiment['loops']} loops and " if "loops" in experiment else ""
        title = f"{kind.title()}: {experiment['texts']} texts; {loops}perplexity {unchanged} with no change"
        tables.append(Table(title, ["K", "Loops, top", "Loops, random", "Perplexity, top", "Perplexity, random"], rows))
    return tables


def _loops_in(row: Json, choice: str) -> str:
    """The count, with the interval of its share. The first release stored none."""
    interval = row.get(f"{choice}_interval")
    return f"{row[f'{choice}_loops']}" + (" [{:.0%}, {:.0%}]".format(*interval) if interval else "")


def neuron_change_table(change: Json, title: str) -> Table:
    labels = {
        "overlap": "Overlap of the top neurons",
        "rank_correlation": "Rank correlation of Δ",
        "top_delta_before": "Mean Δ of the original top neurons, before",
        "top_delta_after": "Mean Δ of the original top neurons, after",
    }
    rows = [[label, f"{change[key]:.3f}"] for key, label in labels.items() if change[key] is not None]
    return Table(title, ["Measure", "Value"], rows)


def _minutes(seconds: float | None) -> str:
    return "" if seconds is None else f"{seconds / 60:.1f}"
