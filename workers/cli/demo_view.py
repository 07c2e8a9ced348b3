"""What the demo shows."""

from rich.console import Group, RenderableType
from rich.progress_bar import ProgressBar
from rich.text import Text

from fusion.result import HealthEvent, Result
from workers.cli import output
from workers.local.demo.play import ScenePlayer
from workers.local.demo.scene import ACTS, TRACKS, Act

WIDTH = 78
SENSORS = ["camera", "lidar", "radar", "scale"]
HEADINGS = ["track", "truth", "decision", "belief", "status", ">conflict", "suspect", ">sources"]


def render(act: Act, share: float, player: ScenePlayer) -> RenderableType:
    """The act, the sensors' health and each track's result. `share` is the act's progress."""
    number = ACTS.index(act) + 1
    states = {event.source: event.state for event in player.unhealthy}
    sensors = Text("  ").join(_sensor(name, states.get(name, "ok")) for name in SENSORS)
    rows = (_row(player.latest[track]) for track in TRACKS if track in player.latest)
    return Group(
        Text.assemble((f"\n{number}/{len(ACTS)}  ", "dim"), (act.title, "bold")),
        act.story,
        "",
        sensors,
        *map(output.health_line, player.unhealthy),
        "",
        output.table(HEADINGS, rows),
        ProgressBar(total=1, completed=share, width=WIDTH) if share < 1 else Group(),
    )


def recap(endings: dict[Act, tuple[list[Result], list[HealthEvent]]]) -> RenderableType:
    """How each act ended."""
    rows = (
        [
            act.title,
            f"{sum(one.decision == TRACKS[one.entity] for one in results)} of {len(results)}",
            Text(", ").join({one.status: output.status(one) for one in results}.values()),
            ", ".join(f"{event.source} {event.state}" for event in unhealthy) or "all ok",
        ]
        for act, (results, unhealthy) in endings.items()
    )
    return output.table(["scene", ">right", "status", "health"], rows)


def _sensor(name: str, state: str) -> Text:
    return Text.assemble(f"{name} ", output.health(state))


def _row(result: Result) -> list[object]:
    truth = TRACKS[result.entity]
    leader = max(result.probability, key=result.probability.__getitem__)
    belief = output.interval(result.belief[leader], result.plausibility[leader], width=8)
    return [
        result.entity,
        Text(truth, "dim"),
        Text(result.decision or "none", "bold" if result.decision == truth else "bold red"),
        belief + f" {result.belief[leader]:.2f}",
        Text(f"{result.status:9}", output.STATUS_STYLES[result.status]),
        f"{result.conflict:.2f}",
        Text(result.suspect, "yellow") if result.suspect else None,
        result.sources,
    ]
