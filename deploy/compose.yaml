# A cluster on one machine, with its store in PostgreSQL. It has no TLS, so its port is published on loopback only.
# The three secrets come from a file .env beside this one: see docs/deployment.md.

name: comitia

x-process: &process
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  restart: unless-stopped
  # Longer than --drain-timeout.
  stop_grace_period: 40s

x-environment: &environment
  COMITIA_CLUSTER_SECRET: ${COMITIA_CLUSTER_SECRET:?set it in .env}
  COMITIA_INSECURE: "true"

x-node: &node
  <<: *process
  environment:
    <<: *environment
    COMITIA_DIR: /var/lib/comitia
    COMITIA_LISTEN: 0.0.0.0:7500

services:
  node-1:
    <<: *node
    command: [node, --name, node-1]
    volumes: ["node-1:/var/lib/comitia"]

  node-2:
    <<: *node
    command: [node, --name, node-2]
    volumes: ["node-2:/var/lib/comitia"]

  node-3:
    <<: *node
    command: [node, --name, node-3]
    volumes: ["node-3:/var/lib/comitia"]

  coordinator:
    <<: *process
    command: [coordinator, --listen, "0.0.0.0:7400", --advertise, "coordinator:7400"]
    environment:
      <<: *environment
      COMITIA_ADMIN_TOKEN: ${COMITIA_ADMIN_TOKEN:?set it in .env}
      COMITIA_STORE: postgres://comitia:${POSTGRES_PASSWORD:?set it in .env}@postgres/comitia
      COMITIA_NODE: node-1=node-1:7500,node-2=node-2:7500,node-3=node-3:7500
    ports: ["127.0.0.1:7400:7400"]
    # For `up --wait`. Compose restarts no container for failing it, so a stalled store stops nothing else.
    healthcheck:
      test: [CMD, node, -e, "fetch('http://127.0.0.1:7400/readyz').then((answer) => process.exit(answer.ok ? 0 : 1))"]
      interval: 10s
    depends_on:
      postgres: { condition: service_healthy }
      node-1: { condition: service_started }
      node-2: { condition: service_started }
      node-3: { condition: service_started }

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: comitia
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes: ["postgres:/var/lib/postgresql/data"]
    healthcheck:
      # By TCP, since the server that the image starts to set itself up listens only on its socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, comitia]
      interval: 2s
      retries: 30

volumes:
  node-1:
  node-2:
  node-3:
  postgres:
