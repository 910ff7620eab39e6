# MinIO and Redis for kcache, with the bucket "kcache". See docs/deployment.md.
#
#   export STORE_USER=$(openssl rand -hex 10) STORE_PASSWORD=$(openssl rand -hex 16)
#   docker compose up --detach
#
# The ports are open on loopback, or on STORE_ADDRESS if it is set. Neither server uses TLS.
name: kcache

services:
  # MinIO no longer publishes images, so this one is built from conda-forge's package.
  minio:
    build:
      dockerfile_inline: |
        FROM condaforge/miniforge3
        RUN conda install --yes minio-server && conda clean --all --yes
    # A folder in MinIO's data is a bucket.
    command: [sh, -c, "mkdir -p /data/kcache && exec minio server /data --address :9000"]
    environment:
      # As secret as the password: this MinIO takes writes from anyone who knows it (CVE-2026-40344).
      MINIO_ROOT_USER: ${STORE_USER:?Set STORE_USER to 20 random letters and digits, and keep it secret}
      MINIO_ROOT_PASSWORD: &password ${STORE_PASSWORD:?Set STORE_PASSWORD to 16 or more letters and digits}
      MINIO_BROWSER: "off"
      MINIO_UPDATE: "off"
    ports: ["${STORE_ADDRESS:-127.0.0.1}:9000:9000"]
    volumes: ["entries:/data"]
    restart: unless-stopped

  # The index can be rebuilt, so it is not saved, and drops what was used longest ago.
  redis:
    image: redis:8
    command: [redis-server, --requirepass, *password, --save, "", --maxmemory, 1gb, --maxmemory-policy, allkeys-lru]
    ports: ["${STORE_ADDRESS:-127.0.0.1}:6379:6379"]
    restart: unless-stopped

volumes:
  entries:
