from racktwin.agents.advice import Advisor
from racktwin.studies.live_devices import Devices, Health


def test_a_drained_server_is_known_by_its_full_name_too():
    devices = Devices(Advisor("air-12kw", at="2023-06-05T09:20Z"))
    devices.health["air-12kw"] = Health({"drain": [{"host": "gpu1", "risk": 0.5}]}, {"gpu1": 0.5, "gpu10": 0.5})
    nodes = ["gpu1", "gpu1.cluster.local", "gpu10.cluster.local"]

    assert list(devices.drained(nodes)) == nodes[:2]
    assert [score == 0 for score in devices.scores(nodes)] == [True, True, False]
