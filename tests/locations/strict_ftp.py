"""An FTP server as many are: it shows links as links, and refuses some commands. Usage: FOLDER PORT COMMAND…"""

import os
import sys

from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.filesystems import AbstractedFS
from pyftpdlib.handlers import FTPHandler
from pyftpdlib.servers import FTPServer

folder, port, *refused = sys.argv[1:]


class Files(AbstractedFS):
    def format_mlsx(self, basedir, listing, *more, **options):
        for name in listing:
            for line in super().format_mlsx(basedir, [name], *more, **options):
                is_link = os.path.islink(os.path.join(basedir, name))  # noqa: PTH114, PTH118
                yield b"size=1;type=OS.unix=slink:elsewhere; " + line.partition(b" ")[2] if is_link else line


class Handler(FTPHandler):
    abstracted_fs = Files
    authorizer = DummyAuthorizer()
    encoding = "latin-1"

    def process_command(self, command, *arguments, **options):
        if command in refused:
            return self.respond("550 Permission denied.")
        return super().process_command(command, *arguments, **options)


Handler.authorizer.add_anonymous(folder, perm="elradfmw")
FTPServer(("127.0.0.1", int(port)), Handler).serve_forever()
