"""Which messages are taken for redeliveries, under each way in which brokers number them."""

import pytest
from paho.mqtt.client import MQTTMessage

from workers.mqtt.message_times import MessageTimes


def messages(text, dup=False):
    """ "1a 2b" is the payload a with packet id 1, and then b with 2. Id 0 stands for QoS 0."""
    for word in text.split():
        message = MQTTMessage(int(word[:-1]), b"topic")
        message.payload, message.qos, message.dup = word[-1].encode(), min(message.mid, 1), dup
        yield message


@pytest.mark.parametrize(
    ("first", "again", "offers_qos_2", "resends"),
    [
        ("1a 2b 3a", "2b 3a 4a", True, 2),  # as the standard has it
        ("1a 2b 3a", "1a 0x 2b 3a", True, 3),
        ("65535a 1a", "65535a 1a", True, 2),
        ("1a 2b", "1a", True, 0),  # numbered afresh, or an id that was free again
        ("1a 2b", "1a 2a", True, 0),
        ("1a 2b", "1a 2b", False, 0),
        ("51a 51b 51a", "51a", True, 0),
        ("1a", "1a", True, 0),
    ],
)
def test_only_a_sure_redelivery_keeps_its_time(redis, keys, first, again, offers_qos_2, resends):
    before = MessageTimes(redis, keys.mqtt_times("test"))
    old = {time_us for one in messages(first) for _, time_us in before.stamp(one)}
    before.save()

    after = MessageTimes(redis, keys.mqtt_times("test"))
    after.connected(True, offers_qos_2)
    sent = list(messages(again, dup=True))
    timed = [pair for one in sent for pair in after.stamp(one)] + after.overdue(is_connected=False)
    assert [one for one, _ in timed] == sent
    assert sum(time_us in old for _, time_us in timed) == resends
    assert all(time_us in old or time_us > max(old) for _, time_us in timed)
