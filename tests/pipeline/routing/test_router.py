"""The router against workers that act in any order."""

from collections import Counter, defaultdict, deque
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from subframes.pipeline.graph.model import Graph, Link, NodePlan
from subframes.pipeline.node import Context
from subframes.pipeline.routing.router import Router
from subframes.pipeline.streams import Header, Spec
from subframes.pipeline.transport import protocol

SPEC = Spec("numbers", (1,), "uint8")


class Rig:
    def __init__(self, queues, live):
        self.links = [Link("source", "main", f"c{n}", "main", *queue) for n, queue in enumerate(queues)]
        nodes = {"source": NodePlan("", "", {}, Context("source", {}, outputs={"main": SPEC}), live)}
        nodes |= {
            x.consumer: NodePlan("", "", {}, Context(x.consumer, {"main": SPEC}), False) for x in self.links
        }
        self.inbox, self.seen, self.dropped = defaultdict(deque), defaultdict(list), Counter()
        self.memory, self.published = {}, 0
        self.router = Router(
            Graph(nodes, self.links, Path()),
            lambda node, *event: self.inbox[node].append(event),
            self.dropped,
        )
        for name in nodes:
            self.router.open(name)

    def publish(self, parts=1):
        if not self.inbox["source"]:
            return False
        slot = self.inbox["source"].popleft()[2]
        self.memory[slot] = self.published
        self.router.publish("source", "main", slot, Header(*divmod(self.published, parts), 0, 0, None, {}))
        self.published += 1
        return True

    def restart(self, name):
        self.router.close(name, has_failed=[event[0] for event in self.inbox[name]][:1] == [protocol.MESSAGE])
        self.inbox[name].clear()
        self.router.open(name)

    def consume(self, name):
        if not self.inbox[name] or self.inbox[name][0][0] == protocol.END:
            return False
        verb, _, *arguments = self.inbox[name].popleft()
        if verb == protocol.MESSAGE:
            assert self.memory[arguments[0]] == arguments[1].sequence, "the slot was reused while it was held"
            self.seen[name].append((arguments[1].sequence, "delivered"))
        else:
            gap = arguments[0]
            self.seen[name] += [(gap.first + n, gap.dropped_at) for n in range(gap.length)]
        self.router.done(name)
        return True


queues = st.lists(
    st.tuples(st.integers(1, 4), st.sampled_from(["block", "drop_oldest"])), min_size=1, max_size=3
)


@settings(max_examples=200)
@given(queues, st.booleans(), st.lists(st.integers(-4, 5), min_size=20, max_size=150))
def test_each_message_is_delivered_or_counted_in_order(queues, live, moves):
    rig = Rig(queues, live)
    may_wait = not live and any(policy == "block" for _, policy in queues)
    for move in moves:
        if move < 0:
            assert rig.publish() or may_wait
        elif move < 3:
            rig.consume(f"c{move}")
        elif live:
            rig.restart(["source", "c0", "c0"][move - 3])
    rig.router.finished("source")
    for link in rig.links:
        name = link.consumer
        while rig.consume(name):
            pass
        assert list(rig.inbox[name]) == [(protocol.END, False)]
        assert [sequence for sequence, _ in rig.seen[name]] == list(range(rig.published))
        assert Counter(fate for _, fate in rig.seen[name])[name] == rig.dropped[name]
        if link.policy == "block" and not live:
            assert rig.dropped[name] == 0


def test_a_stuck_consumer_keeps_the_newest_or_by_choice_the_oldest():
    rig = Rig([(2, "drop_oldest"), (2, "block")], live=True)
    for _ in range(100):
        rig.publish()
    while rig.consume("c0") | rig.consume("c1"):
        pass
    assert [n for n, fate in rig.seen["c0"] if fate == "delivered"] == [0, 98, 99]
    assert [n for n, fate in rig.seen["c1"] if fate == "delivered"] == [0, 1, 2]


@given(st.integers(1, 3), st.integers(1, 4), st.lists(st.sampled_from("ppad"), min_size=20, max_size=100))
def test_an_observer_gets_results_from_their_start_and_holds_nothing_up(size, parts, moves):
    rig, asked, seen = Rig([(size, "on_request")], live=False), 0, []
    for move in moves:
        if move == "p":
            assert rig.publish(parts)
        elif move == "a":
            asked += 1
            rig.router.ask("c0", "main")
        elif rig.inbox["c0"]:
            _, _, slot, header = rig.inbox["c0"].popleft()
            assert rig.memory[slot] == header.sequence * parts + header.part
            assert header.part == 0 or seen[-1] == (header.sequence, header.part - 1)
            seen.append(header[:2])
            rig.router.done("c0")
    assert seen == sorted(set(seen)) and len({sequence for sequence, _ in seen}) <= asked
    assert not rig.dropped


def test_an_observer_gets_the_newest_result_at_once():
    rig = Rig([(2, "on_request")], live=False)
    for _ in range(10):
        rig.publish(parts=2)
    assert not rig.inbox["c0"]
    rig.router.ask("c0", "main")
    rig.router.done("c0")
    assert [event[3][:2] for event in rig.inbox["c0"]] == [(4, 0), (4, 1)]
