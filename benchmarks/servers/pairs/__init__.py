from benchmarks.servers.pairs.gitea import Gitea
from benchmarks.servers.pairs.local import Filesystem, Git, Memory
from benchmarks.servers.pairs.mail import Mail
from benchmarks.servers.pairs.radicale import Radicale
from benchmarks.servers.pairs.redis import Redis
from benchmarks.servers.pairs.sql import Fenced, Postgres, Sqlite

PAIRS = {
    pair.__name__.lower(): pair
    for pair in (Gitea, Radicale, Redis, Sqlite, Postgres, Fenced, Mail, Filesystem, Memory, Git)
}
