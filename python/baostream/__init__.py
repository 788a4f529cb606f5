"""Read files from untrusted hosts, and never see a wrong byte.

Whoever knows the BLAKE3 hash of a file or a folder can `open` it on any mirror and seek in it,
`download` it, `mount` it, or read it through fsspec as ``baostream://HASH``. `publish` prepares the
mirrors.
"""

from ._file import File
from ._local import hash, publish
from ._mirrors import Options
from ._mount import mount
from ._native import VERSION, UnavailableError, VerificationError
from ._remote import download, download_list, gateway, open
from ._store import Store
from ._writer import Writer

__version__ = VERSION
__all__ = [
    "File",
    "Options",
    "Store",
    "UnavailableError",
    "VerificationError",
    "Writer",
    "download",
    "download_list",
    "gateway",
    "hash",
    "mount",
    "open",
    "publish",
]
