import threading

from sidelong.app.sources.slot import BlockingSlot, LatestSlot


def test_slot_returns_newest_item_once():
    slot = LatestSlot()
    for item in "abc":
        slot.put(item)
    assert [slot.take(0), slot.take(0)] == ["c", None]


def test_slot_notifies_once_until_item_is_taken():
    notifications = []
    slot = LatestSlot(lambda: notifications.append(True))
    for item in range(100):
        slot.put(item)
    assert len(notifications) == 1
    slot.take()
    slot.put(100)
    assert len(notifications) == 2


def test_repeat_item_makes_newest_item_available_again():
    slot = LatestSlot()
    slot.repeat_item()
    assert slot.take(0) is None
    slot.put("a")
    slot.take()
    slot.repeat_item()
    assert slot.take(0) == "a"


def test_close_ends_iteration_after_last_item():
    slot, taken = LatestSlot(), []
    reader = threading.Thread(target=lambda: taken.extend(slot))
    reader.start()
    slot.put("last")
    slot.close()
    reader.join()
    assert taken == ["last"]


def test_blocking_slot_delivers_every_item_to_slow_consumer():
    slot = BlockingSlot(capacity=2)
    producer = threading.Thread(target=lambda: [*map(slot.put, range(50)), slot.close()])
    producer.start()
    assert list(slot) == list(range(50))
    producer.join()
