"""Two ends of LACP against each other. The worked edge has a partner that is not ours."""

from chainfold.agent.ports import lacp


def system(number, members=2):
    return [lacp.Member(bytes([2, 0, 0, 0, 0, number]), 1, n + 1, 0) for n in range(members)]


def run(cables, systems, start, seconds):
    """Returns how many frames were sent."""
    sent = 0
    for now in (start + tick / 20 for tick in range(20 * seconds)):
        for members in systems:
            for member in members:
                member.expire(now)
            lacp.select(members)
        for one, other in (way for cable in cables for way in (cable, cable[::-1])):
            if frame := one.frame_due(now):
                other.receive(frame, now)
                sent += 1
    return sent


def test_members_come_up_go_when_silent_and_return():
    ours, theirs = system(1), system(2)
    cables = list(zip(ours, theirs, strict=True))
    run(cables, (ours, theirs), 0, 2)
    assert all(member.is_in_use for member in ours + theirs)
    assert run(cables[:1], (ours, theirs), 2, 4) <= 2 * 5
    assert [member.is_in_use for member in ours] == [True, False]
    run(cables, (ours, theirs), 6, 2)
    assert all(member.is_in_use for member in ours)


def test_a_cable_to_another_system_carries_nothing_and_displaces_nobody():
    ours, theirs, stranger = system(1, 3), system(2, 1), system(3)
    right = [(ours[2], theirs[0])]
    run(right, (ours, theirs), 0, 2)
    run([*right, *zip(ours, stranger, strict=False)], (ours, theirs, stranger), 2, 3)
    assert [member.is_in_use for member in ours + stranger] == [False, False, True, False, False]


def test_a_loop_between_two_own_ports_carries_nothing():
    ours = system(1)
    run([tuple(ours)], [ours], 0, 3)
    assert not any(member.is_in_use for member in ours)


def test_a_marker_is_answered_and_a_short_frame_is_ignored():
    [member] = system(1, 1)
    marker = bytes.fromhex("0180c2000002 020000000009 8809 02 01 01 10").ljust(124, b"\7")
    answer = member.receive(marker, 0)
    assert (answer[16], answer[17:]) == (2, marker[17:])
    assert member.receive(marker[:60], 0) is None


def test_a_member_whose_partner_changes_displaces_nobody():
    ours, theirs, twin, stranger = system(1), system(2), system(1, 1), system(3, 1)
    run(list(zip(ours, theirs, strict=True)), (ours, theirs), 0, 2)
    run([(twin[0], stranger[0])], (twin, stranger), 0, 2)  # The stranger has heard that member.
    ours[0].receive(stranger[0].frame_due(4), 2)
    lacp.select(ours)
    assert [member.is_in_use for member in ours] == [False, True]
