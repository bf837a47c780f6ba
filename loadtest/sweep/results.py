"""The results of a sweep, as a table, warnings and a plot."""

import math
from dataclasses import dataclass

from loadtest import plot
from loadtest.report import print_table
from loadtest.sweep.break_even import Costs
from loadtest.sweep.open_loop import Run


@dataclass(frozen=True)
class Sweep:
    rate: float
    runs: list[Run]
    direct: Run | None
    costs: Costs | None

    def named_runs(self):
        direct = [("direct", self.direct)] if self.direct else []
        return direct + [(f"{100 * run.asked:g}%", run) for run in self.runs]

    def warnings(self):
        for name, run in self.named_runs():
            yield from (f"{name}: {warning}" for warning in run.warnings())
        if self.direct and not self.costs:
            yield "no break-even: no miss was followed by a hit; see `infercache explain`"

    def show(self, title):
        header = ["hits asked", "hits got", "answers/s", "p50, ms", "p99, ms", "failed"]
        header += ["generator lag p99, ms", "break-even, ms"]
        print_table(title, header, [self._row(*named) for named in self.named_runs()])
        if costs := self.costs:
            print(
                f"One call at a time: direct {costs.direct:.2f} ms, a hit {costs.hit:.2f} ms, "
                f"and a miss adds {costs.miss_overhead:.2f} ms."
            )
        elif not self.direct:
            print("Give --direct for the break-even model time.")

    def _row(self, name, run):
        cached = run is not self.direct
        even = self.costs.break_even(run.hit_ratio) if self.costs and cached else None
        return [
            name,
            f"{run.hit_ratio:.1%}" if cached else "",
            f"{run.per_second:,.0f}",
            *(f"{run.latency_ms(percentile):,.2f}" for percentile in (50, 99)),
            f"{run.failures.total():,}",
            f"{run.lag_ms:.2f}",
            "" if even is None else "never" if math.isinf(even) else f"{even:.2f}",
        ]

    def draw(self, path, title):
        xs, across = [100 * run.hit_ratio for run in self.runs], "hit ratio, %"

        def level(label, y, style="-"):
            return plot.Line(label, [0, 100], [y, y], plot.GREY, style)

        def compared(label, figure, style="-"):
            ys = [figure(run) for run in self.runs]
            direct = [level(f"direct {label}", figure(self.direct), style)] if self.direct else []
            return [plot.Line(f"gateway {label}", xs, ys, style=f"o{style}"), *direct]

        latency = compared("p50", lambda run: run.latency_ms(50))
        latency += compared("p99", lambda run: run.latency_ms(99), "--")
        answers = [*compared("", lambda run: run.per_second), level("offered", self.rate, ":")]
        panels = [
            plot.Panel("Latency from the scheduled time", across, "ms", latency, log=True),
            plot.Panel("Throughput", across, "answers/s", answers),
        ]
        if self.costs:
            percents = list(range(5, 101))
            even = [self.costs.break_even(percent / 100) for percent in percents]
            lines = [plot.Line("slower models gain", percents, even, style="-")]
            lines.append(level("this model", self.costs.direct))
            panels.append(plot.Panel("Break-even model time", across, "ms", lines, log=True))
        plot.save(path, title, panels)
