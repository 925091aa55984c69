"""A program written against the release keeps working. `released/v0.1/` holds what that release offered."""

from dataclasses import asdict
from pathlib import Path

import pytest

import ditto
from ditto import DittoConfig
from ditto.storage import plain
from tests.released import interface
from tests.released.scenarios import read_json

RELEASED = read_json(Path(__file__).parent / "released" / "v0.1" / "interface.json")


def test_every_name_is_there_and_new_ones_are_added_on_purpose():
    assert {*ditto.__all__, "DittoSFTTrainer"} == {*RELEASED["names"], "loop_reward"}
    assert all(callable(getattr(ditto, name)) for name in RELEASED["names"])


@pytest.mark.parametrize("name", RELEASED["signatures"])
def test_every_call_still_fits(name):
    then, now = RELEASED["signatures"][name], interface.signatures()[name]
    positional = [parameter for parameter in then if parameter[1] == "POSITIONAL_OR_KEYWORD"]
    assert now[: len(positional)] == positional
    assert [parameter for parameter in then if parameter not in now] == []
    assert all(parameter in then or parameter[2] for parameter in now), "a new parameter needs a default"


@pytest.mark.parametrize("name", RELEASED["attributes"])
def test_every_setting_and_property_is_there(name):
    assert set(RELEASED["attributes"][name]) <= set(interface.attributes()[name])


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_every_flag_is_there(command):
    assert set(RELEASED["flags"][command]) <= set(interface.flags(command, "--help-all"))


@pytest.mark.parametrize("name", RELEASED["presets"])
def test_every_preset_has_its_released_values(name):
    today = plain(asdict(DittoConfig.preset("v0.1" if name == "default" else name)))
    assert {key: today[key] for key in RELEASED["presets"][name]} == RELEASED["presets"][name]
