"""The limit on TOML keys."""

import tomllib

import pytest

from racktwin.config import overridden, parse_setting, read_toml
from racktwin.errors import ConfigError

DOTTED = "rack" + ".a" * 200_000


@pytest.mark.parametrize(
    "text",
    [
        f"{DOTTED} = 1",
        f"[{DOTTED}]",
        f"[[{DOTTED}]]",
        f"one = {{ {DOTTED} = 1 }}",
        "rack" + " . 'a' . \"b\"" * 40_000 + " = 1",
        "rack" + "s" * 400_000 + " = 1",
        '"rack' + " " * 400_000 + '" = 1',
        f'# it\'s\nnote = """\n" # """\n{DOTTED} = 1',
    ],
    ids=range(8),
)
def test_a_very_long_key_is_refused_by_name(write, text):
    with pytest.raises(ConfigError, match=r"site\.toml: the key .?rack.{30,40} has [\d,]+ characters, over the limit"):
        read_toml(write(text, "site.toml"))


def test_a_very_long_key_is_refused_in_a_setting():
    for setting in (f"{DOTTED}=1", f"power={{{DOTTED}=1}}"):
        with pytest.raises(ConfigError, match="over the limit"):
            overridden({}, dict([parse_setting(setting)]))


def test_long_values_and_comments_are_no_keys(write):
    key = f"{DOTTED[:2000]} = 1"
    text = f'# {key}\na = \'{key}\'\nb = ["\\"{key}"]\nc = \'\'\'\n{key}\'\'\'\'\nd = """\\\n"{key}\n{key}"""\n'
    text += f"e = [{'1.5,' * 8760}]"

    assert read_toml(write(text, "site.toml")) == tomllib.loads(text)
