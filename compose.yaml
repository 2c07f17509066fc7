# Two replicas on PostgreSQL, at http://127.0.0.1:8000 and :8001. Not yet run with a Docker engine.
#   export POSTGRES_PASSWORD=...; docker compose up --build --detach
x-gateway: &gateway
  build: .
  environment:
    GATEWAY_STORAGE__DATABASE: postgresql://gateway@postgres/gateway
    PGPASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
  volumes:
    - gateway:/srv/gateway # settings, policies, keys and the witness
  read_only: true
  tmpfs: [/tmp]
  init: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-replica: &replica
  <<: *gateway
  depends_on:
    init: { condition: service_completed_successfully }
  restart: unless-stopped
  stop_grace_period: 60s

services:
  postgres:
    image: postgres:18
    environment:
      POSTGRES_USER: gateway
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?choose a password for the database}
    volumes:
      - postgres:/var/lib/postgresql
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=gateway]
      interval: 2s
      retries: 30
    restart: unless-stopped

  init:
    <<: *gateway
    command: [init]
    depends_on:
      postgres: { condition: service_healthy }

  gateway-1:
    <<: *replica
    ports: ["127.0.0.1:8000:8000"]

  gateway-2:
    <<: *replica
    ports: ["127.0.0.1:8001:8000"]

volumes:
  gateway:
  postgres:
