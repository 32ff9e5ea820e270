"""Runs set-ups in interleaved rounds, and prints medians and same-round ratios as Markdown."""

import random
import statistics
import sys


class Rounds:
    def __init__(self, title, setups, count):
        """`setups` maps a name to a function that measures once and returns figures by name."""
        self.figures = {name: [] for name in setups}
        for number in range(count):
            for name in random.Random(number).sample(list(setups), len(setups)):
                self.figures[name].append(setups[name]())
                shown = {key: _short(value) for key, value in self.figures[name][-1].items()}
                print(f"{title}, round {number + 1}: {name} {shown}", file=sys.stderr)
        self._print_medians(title)

    def _print_medians(self, title):
        columns = list({key: None for rounds in self.figures.values() for key in rounds[0]})
        print(f"\n### {title}\n\n| | {' | '.join(columns)} |\n|---|{'--:|' * len(columns)}")
        for name, rounds in self.figures.items():
            cells = [
                _short(statistics.median(self.of(name, key))) if key in rounds[0] else ""
                for key in columns
            ]
            print(f"| {name} | {' | '.join(cells)} |")
        print("\n| Measure | Median (range) | Target | |\n|---|--:|--:|---|")

    def of(self, name, key):
        return [figures[key] for figures in self.figures[name]]

    def ratio(self, key, name, other, *, other_key=None, **target):
        pairs = zip(self.of(name, key), self.of(other, other_key or key), strict=True)
        against = other if other_key is None else other_key
        judge(f"{key}, {name} / {against}", [ours / theirs for ours, theirs in pairs], **target)


def judge(measure, values, *, at_least=None, at_most=None):
    median, target, verdict = statistics.median(values), "", ""
    if at_least is not None:
        target, verdict = f"≥ {at_least}", "met" if median >= at_least else "**missed**"
    elif at_most is not None:
        target, verdict = f"≤ {at_most}", "met" if median <= at_most else "**missed**"
    spread = f"{_short(median)} ({_short(min(values))} to {_short(max(values))})"
    print(f"| {measure} | {spread} | {target} | {verdict} |", flush=True)


def _short(value):
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
