"""Every figure, from plain results. Figures are built without pyplot, so no display and no global state is needed."""

import io
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from ditto.evaluation.checklist import MEASURES
from ditto.storage import Json

_CURVES = {"tp": "TP: mean probability", "ip": "IP: share above copy 0", "wr": "WR: share above it and first"}
_MARKERS = "osD^v<>PX*h"

Figures = dict[str, Figure]


def png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130)
    return buffer.getvalue()


def loop_curve_figures(models: Mapping[str, Json]) -> Figures:
    figures: Figures = {}
    if curves := {name: result["loop_curve"] for name, result in models.items() if "loop_curve" in result}:
        axes = _axes(figures, "Texts that have looped", "tokens written", "share of texts", width=6)
        for name, curve in curves.items():
            axes.plot(curve["tokens"], curve["share"], label=name)
        axes.set_ylim(-0.02, 1.02)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.legend(fontsize=8)
    return figures


def training_figures(history: Sequence[Json]) -> Figures:
    figures: Figures = {}
    keys = dict.fromkeys(key for entry in history if "loss" in entry for key in entry)
    for name in (key for key in keys if key.endswith(("_loss", "_pooled_ratio"))):
        if points := [(entry["step"], entry[name]) for entry in history if entry.get(name) is not None]:
            title = "Mean p over mean p*" if name == "ditto_pooled_ratio" else name.replace("_", " ")
            _axes(figures, title, "update", "").plot(*zip(*points, strict=True), marker=".")
    return figures


def probe_figures(models: Mapping[str, Json]) -> Figures:
    figures: Figures = {}
    for curve, title in _CURVES.items():
        axes = _axes(figures, title, "copy", "")
        for position, (model, corpora) in enumerate(models.items()):
            style = "-" if position == len(models) - 1 else ":"
            for colour, (corpus, curves) in enumerate(corpora.items()):
                axes.plot(curves[curve], style, color=f"C{colour}", label=f"{corpus} {model}".replace("_", "-"))
        axes.set_ylim(-0.02, 1.02)
        axes.legend(fontsize=7)
    return figures


def comparison_figures(methods: Mapping[str, Json]) -> Figures:
    figures: Figures = {}
    for harm in ("copy_quotation", "copy_structured", "surprise", "perplexity"):
        axes = _axes(
            figures, f"Repetition against {MEASURES[harm].label.lower()}", "Rep-4", MEASURES[harm].label, width=5.8
        )
        for index, (method, result) in enumerate(methods.items()):
            if result.get(harm) is not None:
                axes.scatter(result["rep_4"], result[harm], label=method, marker=_MARKERS[index % len(_MARKERS)])
        if axes.collections:
            axes.legend(fontsize=7, loc="center left", bbox_to_anchor=(1, 0.5))
    return figures


def neuron_figures(result: Json) -> Figures:
    figures: Figures = {}
    _draw_traces(
        _axes(figures, "Top neurons around the onset", "tokens from the onset", "activation"), result["traces"]
    )
    deltas = np.sort(np.concatenate(result["deltas"]))
    _axes(figures, "Δ of all neurons, sorted", "relative rank", "Δ", whole=False).plot(
        np.linspace(0, 1, len(deltas)), deltas
    )
    axes = _axes(figures, "Neurons and heads per layer", "layer", "heads")
    for offset, (kind, counts) in zip((-0.2, 0.2), result["heads"].items(), strict=True):
        axes.bar(np.arange(len(counts)) + offset, counts, 0.4, label=kind.replace("_", "-"), alpha=0.6)
    axes.legend(fontsize=7, loc="upper left")
    twin = axes.twinx()
    twin.plot(result["per_layer"], "k.-")
    twin.set(ylabel="repetition neurons (line)", ylim=(0, None))
    for kind, experiment in result["interventions"].items():
        for measure, label in (("loops", f"texts that loop, of {experiment['texts']}"), ("perplexity", "perplexity")):
            axes = _axes(figures, f"{kind.title()}: {measure}", "neurons changed", label)
            for choice, style in (("top", ".-"), ("random", ".--")):
                points = [(row["k"], row[f"{choice}_{measure}"]) for row in experiment["rows"]]
                axes.plot(*zip(*points, strict=True), style, label=choice)
            axes.set_yscale("log") if measure == "perplexity" else axes.set_ylim(0, experiment["texts"] * 1.05)
            axes.legend(fontsize=7)
    return figures


def neuron_change_figures(result: Json) -> Figures:
    figures: Figures = {}
    before, after = result["before"], result["after"]
    axes = _axes(figures, "Original top neurons: before (dotted), after", "tokens from the onset", "activation")
    _draw_traces(axes, before["traces"], ":")
    _draw_traces(axes, after["original_traces"])
    axes = _axes(figures, "Repetition neurons per layer", "layer", "neurons")
    for name, summary in (("before", before), ("after", after)):
        axes.plot(summary["per_layer"], ".-", label=name)
    axes.legend(fontsize=7)
    change = result["change"]["change_per_layer"]
    _axes(figures, "Change in the original top neurons", "layer", "change in mean Δ").bar(range(len(change)), change)
    return figures


def _draw_traces(axes: Axes, traces: Sequence[Json], style: str = "-") -> None:
    for colour, trace in enumerate(traces):
        offsets = np.arange(len(trace["values"])) - len(trace["values"]) // 2
        label = f"layer {trace['layer']}, {trace['index']}" if style == "-" else None
        axes.plot(offsets, trace["values"], style, color=f"C{colour}", label=label)
    if style == "-":
        axes.axvline(0, color="grey", linewidth=0.8)
        axes.legend(fontsize=7)


def _axes(figures: Figures, title: str, x: str, y: str, *, width: float = 4.2, whole: bool = True) -> Axes:
    figures[title] = Figure(figsize=(width, 3), layout="constrained")
    axes = figures[title].subplots()
    axes.set(xlabel=x, ylabel=y)
    axes.set_title(title, fontsize=10)
    axes.spines[["top", "right"]].set_visible(False)
    if whole:
        axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    return axes
