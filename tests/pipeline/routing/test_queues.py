"""Both ends of links in one process, with steps in any order, lost packets, and deaths at either end."""

from collections import Counter, deque

from hypothesis import given, settings
from hypothesis import strategies as st

from subframes.pipeline.routing.consumer import InboundQueue
from subframes.pipeline.routing.link_state import CLAIM_START, DROPPED, GIVEN_UP, LinkRules, LinkState
from subframes.pipeline.routing.producer import MOST_SPARE_GAPS, OutboundQueue, Output
from subframes.pipeline.streams import Gap, Header
from subframes.pipeline.transport.shared_memory import Descriptor, HeaderCopies


class Consumer:
    def __init__(self, rig, link, replica=0, replicas=1):
        self.rig, self.link, self.place, self.inbox = rig, link, (replica, replicas), deque()
        link.consumers.append(self)
        self.restart()

    def restart(self):
        self.queue = InboundQueue(LinkState(self.link.memory), self.rig.headers, *self.place)
        self.queue.connect(self.link.rules, [self.rig.credits.append], [])
        self.job = None

    def step(self):
        """Claims a job, or finishes the one in hand. Returns whether it could."""
        while self.inbox:
            self.queue.receive(self.inbox.popleft())
        self.queue.drop_abandoned(lambda job: self.link.note(job.item, "abandoned"))
        if not self.job:
            self.job = self.queue.claim()
            return bool(self.job)
        if not self.queue.has_turn(self.job):
            return False
        job, self.job = self.job, None
        assert isinstance(job.item, Gap) or self.rig.pixels[job.slot] == job.item[:2], "the slot was reused"
        self.link.note(job.item, "delivered")
        self.queue.finish(job)
        return True


class Link:
    def __init__(self, name, size, policy, live, replicas):
        self.memory, self.consumers, self.seen = Descriptor.of_memory("link"), [], []
        self.state = LinkState(self.memory)
        self.rules = LinkRules(0, name, policy, size + replicas, policy == "block" and not live)

    def note(self, item, fate):
        if isinstance(item, Gap):
            self.seen += [(item.first + n, item.dropped_at) for n in range(item.length)]
        else:
            self.seen.append((item.sequence, item.part if self.rules.policy == "on_request" else fate))

    def drain(self):
        while sum(consumer.step() for consumer in self.consumers):
            pass


class Rig:
    def __init__(self, queues, live, parts=1, replicas=1):
        self.links = [Link(f"c{n}", *queue, live, replicas) for n, queue in enumerate(queues)]
        self.headers, self.pixels, self.parts = HeaderCopies(Descriptor.of_memory("headers")), {}, parts
        self.credits = []
        self.consumers = [Consumer(self, link, n, replicas) for link in self.links for n in range(replicas)]
        self.published, self.loses_packets = 0, False
        self.restart()

    def restart(self):
        def sender(consumer):
            return lambda packet: self.loses_packets or consumer.inbox.append(packet)

        queues = [
            OutboundQueue(x.rules, LinkState(x.memory), list(map(sender, x.consumers))) for x in self.links
        ]
        shared = max((x.rules.capacity for x in self.links if x.rules.applies_backpressure), default=0)
        own = sum(x.rules.capacity for x in self.links if not x.rules.applies_backpressure)
        self.output = Output(self.headers, self.parts)
        self.output.connect(queues, shared + own + 1)

    def publish(self, again=False):
        assert self.output.has_slot()
        if not self.output.has_room():
            return False
        number, slot = self.published - again, self.output.take_slot()
        self.pixels[slot] = sequence, part = divmod(number, self.parts)
        header = Header(sequence, part, 0, 0, None, {"padding": "x" * 2000 * (number % 2)})
        self.output.publish(slot, header, ("main", [number]))
        self.published = number + 1
        return True

    def skip(self, place):
        self.output.skip(Gap(self.published, 2, place))
        self.published += 2


queues = st.lists(
    st.tuples(st.integers(1, 3), st.sampled_from(["block", "drop_oldest"])), min_size=1, max_size=2
)
moves = (
    ["publish"] * 6 + ["step"] * 8 + ["skip", "repeat", "lose", "kill producer", "kill consumer", "abandon"]
)


@settings(max_examples=200)
@given(
    queues,
    st.booleans(),
    st.integers(1, 3),
    st.lists(st.tuples(st.sampled_from(moves), st.integers(0, 5)), min_size=30, max_size=120),
)
def test_each_message_is_delivered_once_or_counted_in_order(queues, live, replicas, moves):
    rig, may_repeat = Rig(queues, live, replicas=replicas), False
    for move, number in moves:
        consumer = rig.consumers[number % len(rig.consumers)]
        if move == "publish":
            may_repeat = rig.publish()
            assert may_repeat or any(link.rules.applies_backpressure for link in rig.links)
        elif move == "step":
            consumer.step()
        elif move == "skip":
            rig.skip("upstream")
            may_repeat = False
        elif move == "repeat" and may_repeat:
            rig.restart()
            rig.publish(again=True)
        elif move == "lose":
            rig.loses_packets = not rig.loses_packets
        elif move == "kill producer":
            rig.restart()
        elif move == "kill consumer":
            consumer.restart()
        elif move == "abandon" and replicas > 1 and consumer.job:
            words, replica = consumer.link.state.words, consumer.place[0]
            words[GIVEN_UP + replica] = words[CLAIM_START + replica] + 1
            consumer.restart()
    for link in rig.links:
        link.drain(), link.drain()
        assert [sequence for sequence, _ in link.seen] == list(range(rig.published))
        dropped = Counter(fate for _, fate in link.seen)[link.rules.consumer]
        assert dropped == link.state.words[DROPPED] and not (dropped and link.rules.applies_backpressure)


def test_a_new_consumer_ignores_the_packets_of_what_was_dropped_while_it_was_away():
    rig = Rig([(1, "drop_oldest")], live=True)
    for _ in range(6):
        rig.publish()
    rig.consumers[0].restart()
    rig.links[0].drain()
    assert rig.links[0].seen == [*((n, "c0") for n in range(4)), (4, "delivered"), (5, "delivered")]


def test_a_stuck_consumer_keeps_the_newest_or_by_choice_the_oldest():
    rig = Rig([(2, "drop_oldest"), (2, "block")], live=True)
    for _ in range(100):
        rig.publish()
        rig.consumers[0].job or rig.consumers[0].step()
    for link, kept in zip(rig.links, ([0, 98, 99], [0, 1, 2]), strict=True):
        link.drain()
        assert [n for n, fate in link.seen if fate == "delivered"] == kept


def test_a_producer_gets_a_credit_only_when_it_waits_for_one():
    rig = Rig([(4, "block")], live=False)
    rig.publish()
    rig.links[0].drain()
    assert not rig.credits
    while rig.publish():
        pass
    rig.links[0].drain()
    assert len(rig.credits) == 1


def test_a_consumer_that_is_frozen_with_the_lock_holds_no_producer_up():
    rig = Rig([(1, "drop_oldest")], live=True)
    (link,) = rig.links
    assert link.state.try_lock() and all(rig.publish() for _ in range(5))
    link.state.unlock()
    link.drain()
    assert [fate for _, fate in link.seen] == ["delivered"] * 2 + ["c0"] * 3


def test_the_queue_of_a_consumer_that_stays_away_does_not_grow():
    rig = Rig([(2, "drop_oldest")], live=True)
    (link,) = rig.links
    for _ in range(500):
        rig.publish()
        rig.skip("upstream")
    assert len(link.state.read_queue().entries) <= MOST_SPARE_GAPS + 7
    link.drain()
    assert [sequence for sequence, _ in link.seen] == list(range(1500))


def test_a_gap_that_is_sent_again_after_it_has_grown_is_not_counted_twice():
    rig = Rig([(2, "block")], live=False)
    rig.output.skip(Gap(0, 2, "upstream"))
    rig.restart()
    rig.output.skip(Gap(0, 5, "upstream"))
    rig.links[0].drain()
    assert [sequence for sequence, _ in rig.links[0].seen] == list(range(5))


def test_a_header_that_has_come_as_a_packet_is_not_read_from_its_copy():
    rig = Rig([(2, "block")], live=False)
    rig.publish()
    rig.headers.write(*rig.pixels, b"no header")
    rig.links[0].drain()
    assert rig.links[0].seen == [(0, "delivered")]


@given(st.integers(1, 3), st.integers(1, 4), st.lists(st.sampled_from("ppadd"), min_size=20, max_size=100))
def test_an_observer_gets_results_from_their_start_and_holds_nothing_up(size, parts, moves):
    rig, asked = Rig([(size, "on_request")], live=False, parts=parts), 0
    for move in moves:
        if move == "p":
            assert rig.publish()
        elif move == "a":
            asked += 1
            rig.consumers[0].queue.ask()
        else:
            rig.consumers[0].step()
    seen = rig.links[0].seen
    assert all(not part or seen[n - 1] == (sequence, part - 1) for n, (sequence, part) in enumerate(seen))
    assert seen == sorted(set(seen)) and len({sequence for sequence, _ in seen}) <= asked
    assert not rig.links[0].state.words[DROPPED]


def test_an_observer_is_left_in_peace_until_it_asks_and_then_gets_the_newest_result():
    rig = Rig([(2, "on_request")], live=False, parts=2)
    for _ in range(10):
        rig.publish()
    assert not rig.consumers[0].inbox and not rig.consumers[0].step()
    rig.consumers[0].queue.ask()
    rig.links[0].drain()
    assert rig.links[0].seen == [(4, 0), (4, 1)]
