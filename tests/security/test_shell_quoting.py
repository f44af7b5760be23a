import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from noeva_dagster.model.errors import OptionError
from noeva_dagster.security.quoting.shell import safe_command
from tests.support import NASTY

SHELLS = [shell for shell in ("/bin/sh", shutil.which("bash")) if shell]
PIECES = [*"'\"`$\\;&|<>()*?[]{}#!~ \n\té", "$(touch ran)", "`touch ran`", "; touch ran", "{{v}}", "EOF", "-n"]
VALUES = st.lists(st.sampled_from(PIECES), max_size=8).map(lambda pieces: "".join(pieces) + ".")
# Each script with the placeholder `v`, and what it must print, as a format for the value.
PLACES = {
    "printf %s {{v}}": "{}",
    "printf %s '{{v}}'": "{}",
    'printf %s "{{.v}}"': "{}",
    "printf %s a{{v}}b": "a{}b",
    """printf %s "it's {{v}}" """: "it's {}",
    """printf %s 'say "{{v}}"'""": 'say "{}"',
    r"printf %s \'{{v}}\'": "'{}'",
    """printf %s "$(printf %s '{{v}}')" """: "{}",
    """printf %s "$(case a in a) printf %s {{v}};; esac)" """: "{}",
    """printf %s "$( (printf %s "{{v}}") ){{v}}" """: "{0}{0}",
    '# don\'t\nx={{v}}; printf %s "$x"': "{}",
    "cat <<EOF\nit's {{v}}\nEOF\nprintf %s {{v}}": "it's {0}\n{0}",
    "cat <<'EOF'\nit's\nEOF\nprintf %s {{v}}": "it's\n{}",
    'printf %s "${{v}}" $((1 + (2))) ${HOME:+}{{v}} 2>&1': "${0}3{0}",
    """sh -c 'printf %s "$1"' - {{v}}""": "{}",
}


def assert_reaches_the_shell_as_text(shell, place, value, folder):
    argv, variables = safe_command([shell, "-c", place], {"v": value})
    ran = subprocess.run(argv, env=variables | {"PATH": "/usr/bin:/bin"}, cwd=folder, capture_output=True, text=True)
    assert ran.stdout == PLACES[place].format(value)
    assert ran.stderr == ""
    assert list(folder.iterdir()) == []


@pytest.mark.parametrize("place", PLACES)
def test_a_value_full_of_shell_syntax_stays_text(tmp_path, place):
    assert_reaches_the_shell_as_text("/bin/sh", place, NASTY, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("shell", SHELLS)
@settings(max_examples=300)
@given(value=VALUES | st.just(NASTY), place=st.sampled_from(list(PLACES)))
def test_a_value_reaches_a_real_shell_as_that_text(tmp_path_factory, shell, value, place):
    assert_reaches_the_shell_as_text(shell, place, value, tmp_path_factory.mktemp("shell"))


@pytest.mark.parametrize(
    "text",
    [
        "echo $(( {{v}} + 1 ))",
        "(( {{v}} ))",
        "echo `echo {{v}}`",
        'echo "${x:-{{v}}}"',
        "echo $'{{v}}'",
        "cat <<'EOF'\n{{v}}\nEOF",
        "sh <<EOF\necho {{v}}\nEOF",
        'eval "echo {{v}}"',
        'if true; then bash -c "echo {{v}}"; fi',
        "find . -exec sh -c 'echo {{v}}' +",
        "python3 -c 'print(\"{{v}}\")'",
        "ssh -p 22 host echo {{v}}",
        "sqlite3 a.db \"select '{{v}}'\"",
        "awk '/{{v}}/' file",
        "[[ {{v}} -eq 1 ]]",
        "true && {{v}} now",
    ],
)
def test_a_place_that_cannot_be_made_safe_is_refused(text):
    with pytest.raises(OptionError, match=r"Use the environment variable \$v"):
        safe_command(["sh", "-c", text])


@pytest.mark.parametrize(
    "text",
    ["ssh {{v}} uptime", "awk -v x={{v}} '{print x}' {{v}}", "{{v}}/bin/go", "grep -e {{v}} a", "python3 a.py {{v}}"],
)
def test_an_ordinary_argument_is_not_refused(text):
    _, variables = safe_command(["sh", "-c", text], {"v": "x"})
    assert variables == {"NOEVA_VALUE_1": "x"}


def test_in_a_list_each_word_is_filled_as_it_is():
    argv, variables = safe_command(["echo", "a {{v}}"], {"v": NASTY})
    assert argv == ["echo", f"a {NASTY}"]
    assert variables == {}


def test_in_a_list_a_word_that_is_code_is_refused():
    with pytest.raises(OptionError, match="`python3` reads it as code"):
        safe_command(["python3", "-c", "print('{{v}}')"])
