"""Line charts side by side in one image. It knows nothing of what they show."""

from dataclasses import dataclass
from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullFormatter

FORMATS = (".svg", ".png")
BLUE, GREY = "#0b6bcb", "#70757d"
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "plot", "font.size": 9}


@dataclass(frozen=True)
class Line:
    label: str
    xs: list
    ys: list
    color: str | None = BLUE
    style: str = "o-"
    """A matplotlib format string."""


@dataclass(frozen=True)
class Panel:
    title: str
    x_label: str
    y_label: str
    lines: list[Line]
    log: bool = False


def _draw(axes, panel):
    for line in panel.lines:
        axes.plot(line.xs, line.ys, line.style, label=line.label, color=line.color, markersize=4)
    axes.set(title=panel.title, xlabel=panel.x_label, ylabel=panel.y_label)
    if panel.log:
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter("{x:,g}")
        axes.yaxis.set_minor_formatter(NullFormatter())
    else:
        axes.set_ylim(0, axes.get_ylim()[1] * 1.05)
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, ncols=2, loc="upper center", bbox_to_anchor=(0.5, -0.18))


def save(path, title, panels):
    """The suffix of `path`, one of FORMATS, picks the format."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with rc_context(_STYLE):
        figure = Figure(figsize=(3.7 * len(panels), 3.9), layout="constrained")
        figure.suptitle(title, parse_math=False)
        (row,) = figure.subplots(1, len(panels), squeeze=False)
        for axes, panel in zip(row, panels, strict=True):
            _draw(axes, panel)
        figure.savefig(path, dpi=110, metadata={"Date": None, "Creator": None})
