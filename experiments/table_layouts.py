"""Counts as the rows and bars of the papers' tables. Each row names its source and its videos."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean, pstdev
from typing import Any

from torchbgs.io.tables import Row
from torchbgs.metrics import METRIC_LABELS, Counts, average_metrics

Results = Mapping[str, Mapping[tuple[str, str], Counts]]  # by video, then by model and input

PAPER_METRICS = ["recall", "fpr", "fnr", "pwc", "precision", "f_measure"]  # the refinement paper's columns
ERROR_METRICS = {"fpr", "fnr", "pwc"}


@dataclass
class Table:
    axis_label: str = "F-measure"
    rows: list[Row] = field(default_factory=list)
    bars: dict[str, dict[str, float]] = field(default_factory=lambda: defaultdict(dict))
    error_bars: dict[tuple[str, str], float] = field(default_factory=dict)

    def add_row(
        self, group: Row, input_name: str, source: str, values: Sequence[float | None]
    ) -> tuple[str, str]:
        """Append a row with `values` of `PAPER_METRICS` and a bar for the last. Return the bar's group and series."""
        self.rows.append(
            {**group, "Input": input_name, "Source": source}
            | {METRIC_LABELS[metric]: value for metric, value in zip(PAPER_METRICS, values)}
        )
        name, series = ", ".join(map(str, group.values())), f"{input_name} ({source})"
        if values[-1] is not None:
            self.bars[name][series] = values[-1]
        return name, series


def _get_basename(video: str) -> str:
    return video.rpartition("/")[2].casefold()


def contains_video(video: str, names: Iterable[str]) -> bool:
    """Return whether `names` contains `video`, ignoring directories and letter case."""
    return _get_basename(video) in map(_get_basename, names)


def _list_cases(results: Results) -> list[tuple[str, str]]:
    return list(next(iter(results.values())))


def _average_case(results: Results, case: tuple[str, str]) -> list[float]:
    mean = average_metrics(counts[case].metrics() for counts in results.values())
    return [mean[metric] for metric in PAPER_METRICS]


def _describe_sources(results: Results, config: Any) -> tuple[str, str]:
    total = len(config.videos)
    return f"ours, {len(results)} of {total} videos", f"published, all {total} videos"


def tabulate_means(results: Results, config: Any) -> Table:
    """Tables 4 and 7: each back end's mean over a category, with Figure 5's deviations of F."""
    table, (our_source, published_source) = Table(), _describe_sources(results, config)
    for model, input_name in _list_cases(results):
        means = _average_case(results, (model, input_name))
        bar = table.add_row({"Model": model}, input_name, our_source, means)
        table.error_bars[bar] = pstdev(counts[model, input_name].f_measure for counts in results.values())
        if published_values := config.published.get(model, {}).get(input_name):
            table.add_row({"Model": model}, input_name, published_source, published_values)
    return table


def compute_gains(plain: Sequence[float], refined: Sequence[float]) -> list[float | None]:
    """Return the gain in percent for each of `PAPER_METRICS`. For an error, a decrease is a gain."""
    signs = [-100 if metric in ERROR_METRICS else 100 for metric in PAPER_METRICS]
    return [sign * (new / old - 1) if old else None for sign, old, new in zip(signs, plain, refined)]


def tabulate_gains(results: Results, config: Any) -> Table:
    """Table 5: the relative gain of each mean over the plain model's."""
    if "plain" not in config.inputs:
        raise ValueError(f"inputs must include plain, the baseline of the gains, got {list(config.inputs)}.")
    table = Table("Gain in F-measure, percent")
    our_source, published_source = _describe_sources(results, config)
    for model, input_name in _list_cases(results):
        if input_name != "plain":
            plain, refined = (
                _average_case(results, (model, "plain")),
                _average_case(results, (model, input_name)),
            )
            table.add_row({"Model": model}, input_name, our_source, compute_gains(plain, refined))
    for model, inputs in config.published.items():
        for input_name, published_values in inputs.items():
            table.add_row({"Model": model}, input_name, published_source, published_values)
    return table


def tabulate_videos(results: Results, config: Any) -> Table:
    """Table 8: every metric on each video."""
    table = Table()
    for video, counts in results.items():
        published = config.published.get(_get_basename(video), {})
        for model, input_name in counts:
            group: Row = {"Video": video, "Model": model}
            table.add_row(group, input_name, "ours", _average_case({video: counts}, (model, input_name)))
            if published_values := published.get(model, {}).get(input_name):
                table.add_row(group, input_name, "published", published_values)
    return table


def tabulate_f_measures(results: Results, config: Any) -> Table:
    """Table II: a column for each model. Means are compared only where they cover the same videos."""
    table, published = Table("Mean F-measure"), config.published
    published_values = {_get_basename(video): values for video, values in published.get("videos", {}).items()}
    shared_videos = [video for video in results if contains_video(video, published_values)]

    def add_row(label: str, input_name: str, source: str, values: dict[str, float], is_plotted: bool) -> None:
        table.rows.append({"Video": label, "Input": input_name, "Source": source, **values})
        for model, value in values.items() if is_plotted else ():
            table.bars[model][f"{input_name} ({source}): {label.lower()}"] = value

    def add_mean(label: str, videos: Sequence[str], is_plotted: bool) -> None:
        for input_name in config.inputs:
            cases = [case for case in _list_cases(results) if case[1] == input_name]
            our_means = {case[0]: fmean(results[video][case].f_measure for video in videos) for case in cases}
            add_row(label, input_name, "ours", our_means, is_plotted)
        if set(videos) <= set(shared_videos):
            columns = zip(*(published_values[_get_basename(video)] for video in videos))
            add_row(label, "grey", "published", dict(zip(published.models, map(fmean, columns))), is_plotted)

    for video in results:
        add_mean(video, [video], is_plotted=False)
    add_mean(f"Mean of these {len(results)}", list(results), is_plotted=True)
    if 0 < len(shared_videos) < len(results):
        add_mean(f"Mean of the {len(shared_videos)} that the paper has", shared_videos, is_plotted=True)
    if published_values and len(shared_videos) < len(published_values):
        for video, values in published.videos.items():
            if not contains_video(video, shared_videos):
                model_values = dict(zip(published.models, map(float, values)))
                add_row(video, "grey", "published", model_values, is_plotted=False)
        label = f"Mean of the paper's {len(published_values)}"
        add_row(label, "grey", "published", dict(zip(published.models, published.mean)), is_plotted=False)
    return table
