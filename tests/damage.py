"""Two ways to damage a stored file."""

import pytest


def flip_a_bit(path):
    """In place, so that every hard link to the file has the damage too."""
    content = path.read_bytes()
    middle = len(content) // 2
    with path.open("r+b") as file:
        file.seek(middle)
        file.write(bytes([content[middle] ^ 1]))


def delete(path):
    path.unlink()


either_damage = pytest.mark.parametrize("damage", [flip_a_bit, delete])
