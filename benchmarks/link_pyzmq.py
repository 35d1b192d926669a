"""The timed link in plain pyzmq over ipc, without copies in Python. Usage: SIZE COUNT RESULT_PATH."""

import sys
from multiprocessing import Process
from pathlib import Path

import numpy as np
import zmq
from link_work import Arrivals, read_frame, write_frame

QUEUE = 4


def produce(address: str, size: int, count: int) -> None:
    with zmq.Context() as context, context.socket(zmq.PUSH) as socket:
        socket.hwm = QUEUE
        socket.connect(address)
        frames, trackers = [np.empty(size // 8, np.uint64) for _ in range(QUEUE)], {}
        for number in range(count):
            if tracker := trackers.get(number % QUEUE):
                tracker.wait()
            write_frame(frames[number % QUEUE], number)
            trackers[number % QUEUE] = socket.send(frames[number % QUEUE], copy=False, track=True)


def main(size: int, count: int, result: Path) -> None:
    address, arrivals = f"ipc://{result.with_suffix('.socket')}", Arrivals()
    (producer := Process(target=produce, args=(address, size, count))).start()
    with zmq.Context() as context, context.socket(zmq.PULL) as socket:
        socket.hwm = QUEUE
        socket.bind(address)
        for number in range(count):
            frame = np.frombuffer(socket.recv(copy=False), np.uint64)
            read_frame(frame, number)
            arrivals.note(frame)
    producer.join()
    arrivals.save(result)


if __name__ == "__main__":
    main(int(sys.argv[1]), int(sys.argv[2]), Path(sys.argv[3]))
