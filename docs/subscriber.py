"""Store every result once: python subscriber.py HOST PORT DATABASE"""

import json
import sqlite3
import sys
from contextlib import suppress

from paho.mqtt import client as mqtt

database = sqlite3.connect(sys.argv[3])
database.execute(
    "CREATE TABLE IF NOT EXISTS papers (station, paper, revision, json, UNIQUE (station, paper, revision))"
)


def store_result(_client: mqtt.Client, _data: None, message: mqtt.MQTTMessage) -> None:
    with suppress(ValueError, KeyError, TypeError):  # Not a result, such as the empty message of `inkwatch doctor`.
        result = json.loads(message.payload)
        station = message.topic.split("/")[1]
        row = station, result["paper_id"], result["revision"], message.payload.decode()
        with database:  # paho acknowledges the message after this function returns.
            database.execute("INSERT OR IGNORE INTO papers VALUES (?, ?, ?, ?)", row)


client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2, "my-server", clean_session=False)
client.on_connect = lambda *_: client.subscribe("inkwatch/+/results", qos=1)
client.on_message = store_result
client.connect(sys.argv[1], int(sys.argv[2]))
client.loop_forever()
