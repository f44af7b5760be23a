#!/bin/sh
# Makes what the example works on, the first time that it runs.
set -eu
test -d out/backups && exit
mkdir -p out
cd out
python3 -c "import sqlite3; sqlite3.connect('shop.db').execute('create table orders as select 1 as id')"
git init --quiet --bare remote.git
cat > remote.git/hooks/pre-receive <<'HOOK'
#!/bin/sh
test ! -e ../reject || { echo "the remote is closed" >&2; exit 1; }
HOOK
chmod +x remote.git/hooks/pre-receive
git init --quiet backups
git -C backups remote add origin ../remote.git
git -C backups config user.name backup_db
git -C backups config user.email backup_db@localhost
