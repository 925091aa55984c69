"""The repetition metrics as an `evaluate.Metric`. Nothing is downloaded."""

import datasets
import evaluate

from ditto.metrics.scoring import scalars, score


class RepetitionMetric(evaluate.Metric):
    """Use as `RepetitionMetric().compute(predictions=texts)`, or in `evaluate.combine`."""

    def _info(self) -> evaluate.MetricInfo:
        return evaluate.MetricInfo(
            description="Rep-n, Rep-Sen, diversity, consecutive repetition and the loop rate of generated texts.",
            citation="Xu et al. 2022, Learning to Break the Loop",
            inputs_description="predictions: a list of generated texts.",
            features=datasets.Features({"predictions": datasets.Value("string")}),
        )

    def _compute(self, predictions: list[str], **_: object) -> dict[str, float]:
        return scalars(score(list(predictions)))
