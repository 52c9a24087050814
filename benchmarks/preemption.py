"""How good and how fast the choice of victims is: `python -m benchmarks.preemption`."""

from collections import Counter
from time import process_time

import click

from benchmarks.preemption_cases import FAMILIES, achieved, large, optimum, small
from benchmarks.report import narrow_row, row, title
from webhook.model.resources import total

_CLUSTERS = {
    "lone pods of 8 GPUs": (8, [1], False),
    "jobs of 2 to 64 nodes": (8, [2, 4, 8, 16, 64], False),
    "the same, scattered": (8, [2, 4, 8, 16, 64], True),
    "1-GPU pods and jobs": (1, [1, 1, 4, 16, 64], False),
}


def quality(cases: int) -> None:
    title("Small clusters against brute force. Looser: the least work, in more domains than it needs.")
    columns = ["optimal", "looser", "more work", "refused", "no fit"]
    narrow_row("family", *columns, "worst excess")
    for family in FAMILIES:
        seen, worst = Counter[str](), 0.0
        for seed in range(cases):
            case = small(family, seed)
            found, best = achieved(case), optimum(case)
            if found is None or best is None:
                seen["refused" if best else "no fit"] += 1
            elif found[0] != best[0]:
                seen["more work"] += 1
                worst = max(worst, sum(found[0]) / sum(best[0]) - 1)
            else:
                seen["optimal" if found == best else "looser"] += 1
        narrow_row(family, *(seen[column] for column in columns), f"{worst:.2%}")


def speed(nodes: int) -> None:
    title(f"One decision on {nodes:,} full nodes: the best of three in ms of CPU, and the GPUs whose work stops")
    jobs = {"4 nodes": (4, {}), "12 in one rack": (12, {"within": "rack"}), "100 nodes": (100, {})}
    jobs["96, by 8 in racks"] = (96, {"group_within": "rack", "group_size": "8"})
    row("", *jobs)
    for name, (gpus, sizes, scattered) in _CLUSTERS.items():
        case, cells = large(nodes, gpus, sizes, scattered=scattered), []
        for size, keys in jobs.values():
            case.pods, times = [], []
            case.want(size, 8, **keys)
            for _ in range(3):
                start, preemption = process_time(), case.decide().preemption
                times.append(process_time() - start)
            assert preemption is not None
            hit = {victim.labels["app"] for victim in preemption.victims}
            stopped = total(pod.request for unit in hit for pod in case.units[unit])["nvidia.com/gpu"]
            cells.append(f"{1000 * min(times):.0f} ms, {stopped}")
        row(name, *cells)


@click.command(help=__doc__)
@click.option("--cases", default=200, show_default=True, help="Small clusters in each family.")
@click.option("--nodes", default=5000, show_default=True, help="Of the timed cluster. 0 leaves that part out.")
def main(cases: int, nodes: int) -> None:
    if cases:
        quality(cases)
    if nodes:
        speed(nodes)


if __name__ == "__main__":
    main()
