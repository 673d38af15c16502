# docker compose up            one node, on port 8000
# docker compose up gpu        one node on an NVIDIA GPU, on port 8001
# docker compose up cluster    PostgreSQL, three nodes and a worker behind HAProxy, on port 8080
# Keys and settings come from a file named .env beside this one: see docs/containers.md.
name: barcast

x-service: &service
  restart: unless-stopped
  stop_grace_period: 75s # a node drains for up to 60 s
  logging:
    driver: local # it rotates the logs

x-barcast: &barcast
  <<: *service
  build: .
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-serving: &serving
  BARCAST_API_KEY: ${BARCAST_API_KEY:?set it to a long secret, for example in .env}
  BARCAST_HOST: 0.0.0.0
  BARCAST_PORT: "8000"
  BARCAST_DATA_DIR: /data

x-database: &database
  BARCAST_DATABASE: postgresql://barcast@postgres/barcast
  PGPASSWORD: ${POSTGRES_PASSWORD:-}

x-server: &server
  <<: *barcast
  env_file:
    - path: .env
      required: false

x-cluster-node: &cluster-node
  <<: *server
  profiles: [cluster]
  environment:
    <<: [*serving, *database]
    BARCAST_JOBS: "false"
  depends_on:
    postgres: { condition: service_healthy }

services:
  barcast:
    <<: *server
    environment: *serving
    ports: ["${PUBLISH_ADDRESS:-127.0.0.1}:8000:8000"]
    volumes: ["data:/data"]

  gpu:
    <<: *server
    profiles: [gpu]
    environment:
      <<: *serving
      BARCAST_DEVICE: gpu # fail, rather than run on the CPU unnoticed
    ports: ["${PUBLISH_ADDRESS:-127.0.0.1}:8001:8000"]
    volumes: ["gpu-data:/data"]
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu, compute, utility] }]

  cluster:
    <<: *service
    profiles: [cluster]
    image: haproxy:3.0-alpine
    environment: { LISTEN: ":8000", NODE1: "node1:8000", NODE2: "node2:8000", NODE3: "node3:8000" }
    ports: ["${PUBLISH_ADDRESS:-127.0.0.1}:8080:8000"]
    volumes: ["./deploy/haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro"]
    depends_on: [node1, node2, node3, worker]

  node1: *cluster-node
  node2: *cluster-node
  node3: *cluster-node

  worker:
    <<: *barcast
    profiles: [cluster]
    command: [worker]
    environment: *database
    healthcheck: { disable: true } # it has no port
    depends_on:
      postgres: { condition: service_healthy }

  postgres:
    <<: *service
    profiles: [cluster]
    image: postgres:17-alpine
    environment:
      POSTGRES_USER: barcast
      # Compose would demand a required variable in every profile. PostgreSQL itself refuses an empty password.
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-}
    volumes: ["postgres:/var/lib/postgresql/data"]
    shm_size: 256m
    healthcheck:
      # Over TCP, since the server that first creates the database listens only on a socket.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=barcast]
      interval: 2s
      start_period: 1m

volumes:
  data:
  gpu-data:
  postgres:
