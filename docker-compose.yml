# A lab's server: the API, workers, PostgreSQL and Redis. See docs/lab.md.
#
#   docker compose run --rm api stimlab users add NAME
#   docker compose up -d                  (with a GPU: docker compose --profile gpu up -d)

x-stimlab: &stimlab
  build: .
  restart: unless-stopped
  init: true
  environment:
    STIMLAB_DATABASE_URL: postgresql://stimlab:{password}@postgres:5432/stimlab
    STIMLAB_BROKER_URL: redis://:{password}@redis:6379/0
    STIMLAB_PASSWORD_FILE: /secrets/password
    STIMLAB_ENSEMBLES_DIR: /ensembles
    STIMLAB_HEARTBEAT_FILE: /tmp/heartbeat
    STIMLAB_DEFAULT_ENSEMBLE: ${STIMLAB_DEFAULT_ENSEMBLE:-starter}
  volumes:
    - secrets:/secrets:ro
    - ensembles:/ensembles
  depends_on:
    postgres: {condition: service_healthy}
    redis: {condition: service_healthy}

x-worker: &worker
  <<: *stimlab
  command: [stimlab, worker, --device, cpu]
  stop_grace_period: 30s
  healthcheck:
    test: [CMD-SHELL, find /tmp/heartbeat -mmin -1 | grep -q .]
    interval: 30s
    start_period: 60s

services:
  api:
    <<: *stimlab
    command: [stimlab, serve, --host, 0.0.0.0, --port, "8000"]
    ports:
      # Loopback only by default, so that tokens and stimuli do not cross a network without TLS.
      - ${STIMLAB_PUBLISH:-127.0.0.1:8000}:8000
    healthcheck:
      test: [CMD, python, -c, "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/healthz')"]
      interval: 30s
      start_period: 30s

  worker: *worker

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    build:
      context: .
      args: {TORCH_INDEX: "https://pypi.org/simple"}
    command: [stimlab, worker, --device, "cuda:0"]
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, device_ids: ["0"], capabilities: [gpu]}

  # Generates a random password for PostgreSQL and Redis on the first start.
  password:
    image: postgres:17
    entrypoint: [sh, -c]
    command:
      - test -s /secrets/password || od -An -N24 -tx1 /dev/urandom | tr -d ' \n' > /secrets/password
    volumes:
      - secrets:/secrets

  postgres:
    image: postgres:17
    restart: unless-stopped
    shm_size: 256mb
    environment:
      POSTGRES_USER: stimlab
      POSTGRES_PASSWORD_FILE: /secrets/password
    volumes:
      - secrets:/secrets:ro
      - database:/var/lib/postgresql/data
    depends_on:
      password: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD, pg_isready, -h, 127.0.0.1, -p, "5432", -U, stimlab]
      interval: 5s
      start_period: 60s

  # Redis needs no data volume: it stores only messages, which workers resend if they are lost.
  redis:
    image: redis:7
    restart: unless-stopped
    user: redis
    command: [sh, -c, 'exec redis-server --port 6379 --save "" --requirepass "$$(cat /secrets/password)"']
    volumes:
      - secrets:/secrets:ro
    depends_on:
      password: {condition: service_completed_successfully}
    healthcheck:
      test: [CMD-SHELL, 'REDISCLI_AUTH="$$(cat /secrets/password)" redis-cli -p 6379 ping | grep -q PONG']
      interval: 5s

volumes:
  database:
  ensembles:
  secrets:
