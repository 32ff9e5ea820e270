name: counterfoil

services:
  proxy:
    image: docker.io/library/caddy:2
    restart: unless-stopped
    ports: ["443:443"]
    environment:
      GATEWAY_HOST: ${GATEWAY_HOST:?Set it in .env}
      GATEWAY_ADDRESS: gateway:8000
    volumes:
      - ./Caddyfile:/etc/caddy/Caddyfile:ro
      - ./tls:/etc/caddy/tls:ro
      - certificates:/data
    # It stops before the gateway does, and must carry the replies of calls in flight.
    stop_grace_period: 35s
    depends_on: [gateway]

  gateway:
    build:
      context: ..
      dockerfile: deploy/Containerfile
    restart: unless-stopped
    init: true
    env_file: .env
    environment:
      COUNTERFOIL_LEDGER: postgresql://counterfoil@postgres/counterfoil
      PGPASSWORD: ${PGPASSWORD:?Set it in .env}
    volumes:
      # The directory, not the file: an editor replaces the file, and a reload must see that.
      - ./config:/etc/counterfoil:ro
      - home:/home/counterfoil
    ulimits:
      nofile: 65536
    # Longer than `drain` in team.json.
    stop_grace_period: 35s
    depends_on:
      postgres:
        condition: service_healthy

  postgres:
    image: docker.io/library/postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: counterfoil
      POSTGRES_PASSWORD: ${PGPASSWORD:?Set it in .env}
    volumes:
      - ledger:/var/lib/postgresql/data
    healthcheck:
      # By TCP, since the image's first start answers on its socket before it is set up.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=counterfoil]
      interval: 2s
      retries: 30

volumes:
  certificates:
  home:
  ledger:
