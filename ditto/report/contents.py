"""What a report holds, for each kind of result. The HTML page and wandb both show this."""

from dataclasses import dataclass, field

from ditto.evaluation.checklist import MEASURES
from ditto.report import figures, tables
from ditto.report.figures import Figures
from ditto.report.table import Table, measures_table
from ditto.storage import Json


@dataclass(frozen=True)
class Section:
    """A heading of the report, with what stands under it."""

    title: str
    note: str = ""
    tables: list[Table] = field(default_factory=list)
    figures: Figures = field(default_factory=dict)


def sections(results: Json) -> list[Section]:
    match results["kind"]:
        case "train":
            return _of_training(results)
        case "compare":
            return _of_comparison(results["methods"])
        case "neurons" if not results["neurons"]:
            note = f"None of the {results['candidates']} texts that were generated had a usable loop."
            return [Section("Neurons", note)]
        case "neurons":
            return [Section("Neurons", "", tables.neuron_tables(results), figures.neuron_figures(results))]
        case "probe":
            return _of_probe(results["probe"])
    columns = {**sampled(results), "Human": results["human"]}
    measures = measures_table("Measures", MEASURES, columns, results.get("verdict", {}).get("harms", ()))
    absent = ", ".join(MEASURES[name].label for name in results.get("absent", []))
    return [
        Section("Measures", absent and f"Absent, since they need the weights: {absent}.", [measures]),
        *_of_probe(results.get("probe")),
    ]


def loop_curve(results: Json) -> Figures:
    return figures.loop_curve_figures(sampled(results))


def tables_of(results: Json) -> list[Table]:
    return [table for section in sections(results) for table in section.tables]


def sampled(results: Json) -> dict[str, Json]:
    """The results whose continuations are shown side by side."""
    match results["kind"]:
        case "train":
            return {"Before": results["before"], "After": results["after"]}
        case "compare":
            return {name: result for name, result in results["methods"].items() if "samples" in result}
    if results.get("before"):
        return {"Before": results["before"], "After": results}
    return {"Model": results} if "samples" in results else {}


def _of_training(results: Json) -> list[Section]:
    found = [
        Section(
            "Measures",
            "Brackets hold 95% intervals. Marked rows got materially worse.",
            [tables.before_after_table(results)],
        ),
        Section("Training", figures=figures.training_figures(results["training"]["history"])),
    ]
    if probes := {name: results[name]["probe"] for name in ("before", "after") if results[name].get("probe")}:
        note = "One sentence, repeated. Curves that stay high mean that each copy makes the next more likely."
        found.append(Section("Probe", note, figures=figures.probe_figures(probes)))
    return found + _of_neurons("Neurons", results["training"]["neurons"])


def _of_comparison(methods: Json) -> list[Section]:
    found = [Section("Comparison", "", [tables.comparison_table(methods)], figures.comparison_figures(methods))]
    for name, result in methods.items():
        found += _of_neurons(f"Neurons, {name}", result.get("neurons"))
    return found


def _of_probe(corpora: Json | None) -> list[Section]:
    if not corpora:
        return []
    return [Section("Probe", "", [tables.probe_table(corpora)], figures.probe_figures({"": corpora}))]


def _of_neurons(title: str, followed: Json | None) -> list[Section]:
    if not followed or "after" not in followed:
        return []
    note = "Measured on one fixed set of texts on which the model looped before training."
    table = tables.neuron_change_table(followed["change"], title)
    return [Section(title, note, [table], figures.neuron_change_figures(followed))]
