"""The bytes of files, kept once under a name made from their content.

That name is also what a blob is checked against before it is read: one file has its SHA-256 for a name, and the name
of a pack holds the pack's checksum. A large input file is stored compressed, with `.zst` after its name.
"""

from noeva_dagster.state.blobs.forms import blob_at, chunks_of
from noeva_dagster.state.blobs.packs import Pack, Stored
from noeva_dagster.state.blobs.reader import BlobReader
from noeva_dagster.state.blobs.store import Blobs

__all__ = ["BlobReader", "Blobs", "Pack", "Stored", "blob_at", "chunks_of"]
