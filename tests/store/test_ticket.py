import base64
import json
import zlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from personalpool import JoinError
from personalpool.store.ticket import Ticket


def b64(data):
    return base64.urlsafe_b64encode(json.dumps(data).encode()).decode().rstrip("=")


def sealed(body):
    return f"{body}.{zlib.crc32(body.encode()):08x}"


TOKEN = "e30." + b64({"sub": "lab1@workers", "jti": "ab12", "exp": 1}) + ".c2ln"
TICKET = Ticket("10.0.0.5:20000", TOKEN)
TEXT = TICKET.encode()


def test_a_ticket_of_format_1_is_read():
    ticket = Ticket.decode(sealed("pp1." + b64({"head": "10.0.0.5:20000", "token": TOKEN})))
    assert (ticket, ticket.name) == (TICKET, "lab1")
    assert TOKEN not in repr(ticket)


@given(st.integers(0, len(TEXT)), st.sampled_from(["\n", "\r\n", "  "]))
def test_a_ticket_survives_being_wrapped_and_quoted(cut, space):
    assert Ticket.decode(f"'{TEXT[:cut]}{space}{TEXT[cut:]}'\n") == TICKET


@given(st.integers(0, len(TEXT) - 1), st.sampled_from(["", "é", "AA", "."]))
def test_any_damage_is_noticed(place, replacement):
    if TEXT[place] != replacement:
        with pytest.raises(JoinError, match="mangled"):
            Ticket.decode(TEXT[:place] + replacement + TEXT[place + 1 :])


def test_an_address_cannot_carry_config():
    with pytest.raises(JoinError, match="mangled"):
        Ticket.decode(Ticket("10.0.0.5:1\nSTARTD = /bin/sh", TOKEN).encode())


def test_a_newer_ticket_asks_for_an_upgrade():
    with pytest.raises(JoinError, match="Upgrade"):
        Ticket.decode(sealed("pp2.anything"))
