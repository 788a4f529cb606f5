# Two replicas on one bucket, behind nginx. docs/operations.md says how to start it.

x-keys: &keys
  AWS_ACCESS_KEY_ID: baostream
  AWS_SECRET_ACCESS_KEY: ${S3_SECRET:?set S3_SECRET in deploy/.env}

x-replica: &replica
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  environment:
    <<: *keys
    AWS_ENDPOINT_URL: http://s3:8333
    AWS_ALLOW_HTTP: "true"
    BAOSTREAM_STORE: s3://baostream
    BAOSTREAM_WRITE_TOKEN_FILE: /run/secrets/write_token
    # Uploads wait here while they are hashed.
    TMPDIR: /data
  secrets: [write_token]
  depends_on:
    bucket:
      condition: service_completed_successfully
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 30s
  restart: unless-stopped

services:
  front:
    image: nginx:stable-alpine
    ports: ["8080:8080"]
    volumes:
      - ./nginx.conf:/etc/nginx/conf.d/default.conf:ro
      - cache:/var/cache/nginx
    depends_on: [replica-1, replica-2]
    restart: unless-stopped

  replica-1: *replica
  replica-2: *replica

  s3:
    image: chrislusf/seaweedfs:4.18
    command: server -dir=/data -s3
    environment: *keys
    volumes: ["objects:/data"]
    depends_on:
      durable:
        condition: service_completed_successfully
    restart: unless-stopped

  # SeaweedFS answers a write without syncing it. This has the file system sync every write to its
  # volume, and fails on one that cannot, such as ZFS. There, set sync=always and remove this.
  durable:
    image: busybox:1.37
    command: [sh, -ec, "chattr -R +S /data; lsattr -d /data | grep -q S"]
    volumes: ["objects:/data"]

  # Makes the bucket once the S3 server is up.
  bucket:
    image: curlimages/curl
    environment: *keys
    entrypoint: [sh, -c]
    command:
      - >-
        s3() { curl -fsS --aws-sigv4 aws:amz:us-east-1:s3
        --user "$$AWS_ACCESS_KEY_ID:$$AWS_SECRET_ACCESS_KEY" "$$@" http://s3:8333/baostream; };
        for try in $$(seq 60); do s3 --head || s3 -X PUT && exit 0; sleep 1; done; exit 1
    depends_on: [s3]

secrets:
  write_token:
    file: ./secrets/write.token

volumes:
  cache:
  objects:
