"""Draws the phases for docs/architecture.md: python -m tests.operations.phases"""

from counterfoil.operations.dispatch import ACTIVE, TABLE, Event, Phase

# A row for every active phase would bury the diagram in arrows, so it is drawn from the phases in
# which its event ordinarily comes.
ORDINARY_PHASES = {
    Event.TAKEN: [Phase.CONNECTING, Phase.RECORDING],
    Event.CREATION_FAILED: [Phase.CONNECTING, Phase.RECORDING],
    Event.REFUSED: [Phase.SENT],
    Event.REFUSED_FOR_NOW: [Phase.SENT],
    Event.UNSENT_RECORDED: [Phase.ANSWERING],
    Event.REPLIED: [Phase.SENT, Phase.STOPPING, Phase.AWAITING_TASK],
    Event.REPLY_RECORDED: [Phase.ANSWERING],
    Event.CANCELLED: [Phase.STOPPING],
}


def diagram():
    arrows = {}
    for move in TABLE:
        if move.to is None or move.event is Event.SHUT_DOWN:
            continue
        everywhere = set(ACTIVE) <= set(move.phases)
        label = move.event + (f" if {move.condition.__name__}" if move.condition else "")
        for phase in ORDINARY_PHASES[move.event] if everywhere else move.phases:
            arrows.setdefault((phase, move.to), {})[label] = None
    lines = [f"    {a} --> {b}: {'<br>'.join(labels)}" for (a, b), labels in arrows.items()]
    return "\n".join(["```mermaid", "stateDiagram-v2", *lines, "```"])


if __name__ == "__main__":
    print(diagram())
