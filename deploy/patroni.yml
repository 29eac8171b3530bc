# /etc/patroni/config.yml on node-1. One of the three members of the store: a primary and two standbys.
#
# Secrets are not kept here: set PATRONI_SUPERUSER_PASSWORD and PATRONI_REPLICATION_PASSWORD in /etc/patroni_env.conf.

scope: comitia
name: node-1

# Not `etcd3`. With that API, Debian 12's Patroni 3.0.2 lets a primary that wakes from a freeze overwrite the leader key,
# and the commits of its successor are then lost.
etcd:
  hosts: [node-1.example.com:2379, node-2.example.com:2379, node-3.example.com:2379]
  protocol: https
  cacert: /etc/patroni/tls/ca.pem
  cert: /etc/patroni/tls/cert.pem
  key: /etc/patroni/tls/key.pem

restapi:
  listen: 0.0.0.0:8008
  connect_address: node-1.example.com:8008
  cafile: /etc/patroni/tls/ca.pem
  certfile: /etc/patroni/tls/cert.pem
  keyfile: /etc/patroni/tls/key.pem
  verify_client: required

bootstrap:
  initdb: [data-checksums, encoding: UTF8, locale: C.UTF-8]
  # Patroni copies these settings into etcd when it creates the cluster. Afterwards, use `patronictl edit-config`.
  dcs:
    # Only a standby that has every acknowledged commit is promoted. Without a standby, commits wait.
    synchronous_mode: true
    synchronous_mode_strict: true
    # In seconds. A primary that has been silent for `ttl` is replaced. Keep loop_wait + 2 * retry_timeout within it.
    ttl: 20
    loop_wait: 1
    retry_timeout: 6
    postgresql:
      # A former primary rejoins without a full copy.
      use_pg_rewind: true
      # Patroni takes about 2 s to create a standby's slot on a new primary, and no commit would be confirmed until then.
      use_slots: false
      parameters:
        # In place of slots. A member that misses more WAL than this needs `patronictl reinit`.
        wal_keep_size: 4GB
        # Commits wait this long for a silent standby, before the other standby can take its place.
        wal_sender_timeout: 5s
        # A new primary cannot commit until a standby has connected. By default, a standby tries only every 5 s.
        wal_retrieve_retry_interval: 200ms

postgresql:
  listen: 0.0.0.0:5432
  connect_address: node-1.example.com:5432
  bin_dir: /usr/lib/postgresql/15/bin
  data_dir: /var/lib/postgresql/15/comitia
  pgpass: /var/lib/postgresql/comitia.pgpass
  authentication:
    superuser: { username: postgres, sslmode: verify-ca, sslrootcert: /etc/patroni/tls/ca.pem }
    replication: { username: replicator, sslmode: verify-ca, sslrootcert: /etc/patroni/tls/ca.pem }
  parameters:
    unix_socket_directories: ""
    ssl: "on"
    ssl_cert_file: /etc/patroni/tls/cert.pem
    ssl_key_file: /etc/patroni/tls/key.pem
  pg_hba:
    - hostssl comitia comitia all scram-sha-256
    - hostssl all postgres all scram-sha-256
    - hostssl replication replicator all scram-sha-256

# If Patroni hangs on the primary's machine, the watchdog resets that machine before a standby is promoted.
watchdog:
  mode: automatic
  device: /dev/watchdog
