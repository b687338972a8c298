# Orthanc, a node, a broker and two workers, on one machine. Their store is a volume.
name: fimbria-cluster

x-confined: &confined
  restart: unless-stopped
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-token: &token
  NATS_TOKEN: ${NATS_TOKEN:?run ./make-secrets first}

services:
  orthanc:
    extends: { file: compose.yaml, service: orthanc }

  fimbria:
    extends: { file: compose.yaml, service: fimbria }
    environment: *token
    networks: [default, cluster]
    volumes:
      - ./cluster/fimbria.toml:/etc/fimbria/fimbria.toml:ro
      - store:/srv/store

  nats:
    <<: *confined
    build: { context: ../.., dockerfile: deploy/containers/Dockerfile, target: nats }
    command: [--config, /config/nats.conf]
    environment: *token
    networks: [cluster]
    volumes:
      - ./cluster/nats.conf:/config/nats.conf:ro
      - queue:/srv/nats

  worker:
    <<: *confined
    build: { context: ../.., dockerfile: deploy/containers/Dockerfile, target: cpu }
    command: [worker, --config, /etc/fimbria/worker.toml]
    deploy: { replicas: 2 }
    environment: *token
    networks: [cluster]
    volumes:
      - ./cluster/worker.toml:/etc/fimbria/worker.toml:ro
      - scratch:/var/cache/fimbria
      - store:/srv/store

networks:
  cluster: { internal: true }

secrets:
  console.crt: { file: secrets/console.crt }
  console.key: { file: secrets/console.key }

volumes:
  archive:
  cache:
  data:
  queue:
  scratch:
  store:
