"""Stations on a switch that is short of room, or that runs another P4 program."""

import asyncio
from unittest.mock import Mock

from chainfold.controller.config.rackfile import AGENT
from chainfold.controller.rack.ports.part import Ports
from chainfold.controller.switch.driver import Reading, Refused
from chainfold.controller.switch.shadow import ShadowTables
from chainfold.synthesizer.backends.rack import PortBinding
from chainfold.synthesizer.backends.targets import layout_for

ROOM = 30
RANGE = PortBinding(1, (1,), 100, 199)


class SmallSwitch:
    needs_pipeline, prefixes, layout = False, None, layout_for("ovs", 100)

    def __init__(self):
        self.entries = {}

    async def read(self):
        return {key: Reading(does, 0) for key, does in self.entries.items()}

    async def write(self, changes, held):
        for key, does in changes.items():
            if does is None:
                del self.entries[key]
            elif key in self.entries or len(self.entries) < ROOM:
                self.entries[key] = does
            else:
                raise Refused(key, "", full=True)


def start_controller(switch):
    rack = Mock(live=[Mock()], tables=ShadowTables(switch, None))
    rack.live[0].allocation.bindings, rack.switch.return_value = (RANGE,), rack.tables
    rack.file = Mock(bundles={}, rewriters={}, ports={AGENT: (9,)})
    rack.evidence.switch_heard = float("inf")
    return rack, Ports(rack)


def test_stations_that_do_not_fit_fail_no_repair_and_old_ones_make_room():
    async def run():
        rack, ports = start_controller(switch := SmallSwitch())
        await ports.report(None, {1: dict.fromkeys(range(2, 50), 100)})
        await ports.prepare(rack.live)
        assert len(switch.entries) == ROOM
        assert "is full" in rack.report.call_args.args[1]

        await ports.report(None, {1: {77: 101}})
        await ports.prepare(rack.live)
        assert switch.layout.station_entries(RANGE, 77, 101).items() <= switch.entries.items()
        rack.report.assert_called_with("stations", None)

    asyncio.run(run())


def test_ports_are_kept_up_on_another_program_only_if_it_has_entries_for_them():
    async def run():
        bare, edited = SmallSwitch(), SmallSwitch()
        rack, ports = start_controller(edited)
        await ports.prepare(rack.live)
        for switch in bare, edited:
            switch.needs_pipeline = True
            rack, ports = start_controller(switch)
            await rack.tables.read()
            await ports.report(None, {1: {77: 101}})
        assert bare.entries == {}
        assert edited.layout.station_entries(RANGE, 77, 101).items() <= edited.entries.items()

    asyncio.run(run())
