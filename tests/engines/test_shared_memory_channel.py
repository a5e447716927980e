from concurrent.futures import ThreadPoolExecutor
from multiprocessing import Pipe

import numpy as np

from inkwatch_engines import shared_memory_channel
from inkwatch_engines.shared_memory_channel import SharedMemoryChannel


def test_channel_arrays_beyond_capacity_arrive_intact(monkeypatch):
    monkeypatch.setattr(shared_memory_channel, "SHARED_MEMORY_BYTES", 4096)
    monkeypatch.delattr("os.memfd_create", raising=False)  # The standalone Python builds lack it.
    client_connection, server_connection = Pipe()
    with ThreadPoolExecutor(1) as executor:  # `create` blocks until the other end has attached.
        server_future = executor.submit(SharedMemoryChannel.attach, server_connection)
        client = SharedMemoryChannel.create(client_connection)
    server = server_future.result()
    expected = [np.arange(3, dtype=np.uint8), np.arange(5000, dtype=np.uint16), np.arange(7, dtype=np.float32)]

    client.send(expected)
    actual = server.receive()
    for actual_array, expected_array in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(actual_array, expected_array, strict=True)

    # The response overwrites the arrays in shared memory, but not the one that went through the socket.
    server.send(np.zeros(4096, np.uint8))
    assert [array.any() for array in actual] == [False, True, False]
