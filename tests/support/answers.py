"""The SNF paper's chains, and what FastClick made of their input."""

from chainfold.topologies.replay.captures import read_capture
from support import packets
from support.running import corpus

CHAINS = ["acl_251", "acl_713", "acl_8550", "napt_fw_lb", "napts_8", "routers_10"]
BACK_ENDS = {bytes([200, 0, 0, 2]), bytes([200, 0, 0, 3])}


def chain_of(name):
    return corpus("snf", name, "chain.prop")


def by_serial(records):
    frames = {frame[-4:]: frame for _, frame in records}
    assert len(frames) == len(records)
    return frames


def without(frame, *spans):
    data = bytearray(frame)
    for start, size in spans:
        data[start : start + size] = bytes(size)
    return bytes(data)


def assert_fastclicks_answers(name, result):
    sent = by_serial(read_capture(corpus("snf", name, "in.pcap")))
    answers = {
        p.stem.partition(".")[2]: by_serial(read_capture(p))
        for p in corpus("snf", name, "fastclick").iterdir()
    }
    assert {port for port, records in result.records.items() if records} == set(answers)
    chosen = {"napt_fw_lb": [(30, 4)], "routers_10": []}.get(name, [(34, 2)])
    translations = {}
    for port, expected in answers.items():
        got = by_serial(result.records[port])
        assert got.keys() == expected.keys()
        for serial, frame in got.items():
            free = [*chosen, (24, 2), (50 if frame[23] == packets.TCP else 40, 2)] if chosen else []
            assert without(frame, *free) == without(expected[serial], *free)
            assert packets.checksums_hold(frame)
            flow, translated = packets.parse(sent[serial])[:3], packets.parse(frame)[:3]
            assert translations.setdefault(flow, translated) == translated
            if name == "napt_fw_lb":
                assert frame[30:34] in BACK_ENDS
            elif chosen:
                assert int.from_bytes(frame[34:36]) >= 1024
    if name != "napt_fw_lb":
        assert len(set(translations.values())) == len(translations)
