"""The timeline, the violations and the counts of one run."""

import time
from collections import Counter


class Report:
    def __init__(self, timeline):
        self.violations = {}
        self.counts = Counter()
        self._timeline = timeline
        self._began = time.monotonic()

    def log(self, text):
        """To the timeline only. Returns the line."""
        line = f"{time.monotonic() - self._began:7.1f} {text}"
        print(line, file=self._timeline)
        return line

    def show(self, text):
        print(self.log(text), flush=True)

    def violation(self, rule, subject, text):
        """Shown once for each rule and subject."""
        if (rule, subject) not in self.violations:
            self.violations[rule, subject] = text
            self.show(f"VIOLATION {rule}: {text}")

    def excused(self, rule, text):
        """For what would be a violation, but for a fault or a race that the manual allows for."""
        self.counts[f"excused ({rule})"] += 1
        self.show(f"excused {rule}: {text}")

    def summary(self):
        counts = ", ".join(f"{name} {count}" for name, count in sorted(self.counts.items()))
        return f"{len(self.violations)} violations in {time.monotonic() - self._began:.0f} s.\nCounts: {counts}."
