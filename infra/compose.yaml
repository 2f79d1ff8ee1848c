# Prefect's server on PostgreSQL, a worker, an S3 server and the endpoint. docs/operations.md has the steps.
name: thorflow

x-image: &image
  image: thorflow
  build: {context: .., dockerfile: infra/Dockerfile}
  restart: unless-stopped
  init: true

x-s3-keys: &s3-keys
  AWS_ACCESS_KEY_ID: thorflow
  AWS_SECRET_ACCESS_KEY: ${S3_PASSWORD:?Set it in infra/.env}

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: prefect
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Set it in infra/.env}
    volumes: [postgres:/var/lib/postgresql/data]
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=prefect]
      interval: 5s
      start_period: 60s

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    # Only the S3 port asks for a key, so the others stay inside the container.
    command:
      - server
      - -dir=/data
      - -ip=127.0.0.1
      - -ip.bind=127.0.0.1
      - -volume.max=0
      - -master.volumeSizeLimitMB=1024
      - -master.telemetry=false
      - -s3
      - -s3.ip.bind=0.0.0.0
      - -s3.port.iceberg=0
    environment: *s3-keys
    volumes: [s3:/data]
    ports: ["127.0.0.1:8333:8333"]

  prefect:
    <<: *image
    entrypoint: [prefect, server, start, --host, 0.0.0.0]
    command: []
    environment:
      PREFECT_SERVER_DATABASE_DRIVER: postgresql+asyncpg
      PREFECT_SERVER_DATABASE_HOST: postgres
      PREFECT_SERVER_DATABASE_PORT: "5432"
      PREFECT_SERVER_DATABASE_NAME: prefect
      PREFECT_SERVER_DATABASE_USER: prefect
      PREFECT_SERVER_DATABASE_PASSWORD: ${POSTGRES_PASSWORD:?Set it in infra/.env}
      PREFECT_SERVER_API_AUTH_STRING: thorflow:${PREFECT_PASSWORD:?Set it in infra/.env}
      PREFECT_SERVER_ANALYTICS_ENABLED: "false"
      PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT: "false"
      PREFECT_SERVER_UI_API_URL: /api
      PREFECT_SERVER_UI_STATIC_DIRECTORY: /tmp/prefect-ui
      PREFECT_UI_URL: http://127.0.0.1:4200
    ports: ["127.0.0.1:4200:4200"]
    depends_on:
      postgres: {condition: service_healthy}
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:4200/api/health').raise_for_status()"]
      interval: 5s
      start_period: 120s

  worker:
    <<: *image
    command:
      - serve
      - --recipe=${RECIPE:-demo}
      - --set=store=s3://thorflow
      - --cron=${CRON:-0 2 * * *}
      - --timezone=${TIMEZONE:-UTC}
      - --notify=${NOTIFY:-}
    environment:
      <<: *s3-keys
      AWS_ENDPOINT_URL: http://s3:8333
      AWS_DEFAULT_REGION: us-east-1
      PREFECT_API_URL: http://prefect:4200/api
      PREFECT_API_AUTH_STRING: thorflow:${PREFECT_PASSWORD:?Set it in infra/.env}
      PREFECT_UI_URL: http://127.0.0.1:4200
    volumes: [worker:/home/thorflow]
    stop_grace_period: 45s
    depends_on:
      prefect: {condition: service_healthy}
      s3: {condition: service_started}

  # It ends, and is started again, for as long as it has no champion or no ENDPOINT_TOKEN.
  endpoint:
    <<: *image
    command: [endpoint, "${MODEL:-demo@champion}", --store=s3://thorflow, --host=0.0.0.0, --port=8000]
    environment:
      <<: *s3-keys
      AWS_ENDPOINT_URL: http://s3:8333
      AWS_DEFAULT_REGION: us-east-1
      THORFLOW_ENDPOINT_TOKEN: ${ENDPOINT_TOKEN:-}
    ports: ["127.0.0.1:8000:8000"]
    depends_on: [s3]
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:8000/ready').raise_for_status()"]
      interval: 10s
      start_period: 60s

volumes:
  postgres:
  s3:
  worker:
