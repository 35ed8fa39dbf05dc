# Three replicas behind HAProxy, on one machine:
#
#   KERNELWIRE_TOKEN=... docker compose -f deploy/compose.yaml up --build
name: kernelwire

x-replica: &replica
  image: kernelwire
  pull_policy: never
  environment:
    KERNELWIRE_TOKEN: ${KERNELWIRE_TOKEN:?set it to the token that clients will send}
  # Half of it is for tensors.
  mem_limit: 4g
  # Longer than the server's --shutdown-grace.
  stop_grace_period: 30s
  restart: unless-stopped

services:
  proxy:
    image: haproxy:2.6
    environment:
      REPLICAS: replicas
    ports: ["127.0.0.1:50051:50051"]
    volumes: ["./haproxy.cfg:/usr/local/etc/haproxy/haproxy.cfg:ro"]
    restart: unless-stopped

  kernelwire-0:
    <<: *replica
    build: ..
    volumes: ["state-0:/var/lib/kernelwire"]
    networks:
      default:
        aliases: [replicas, kernelwire-0.replicas]

  kernelwire-1:
    <<: *replica
    volumes: ["state-1:/var/lib/kernelwire"]
    networks:
      default:
        aliases: [replicas, kernelwire-1.replicas]

  kernelwire-2:
    <<: *replica
    volumes: ["state-2:/var/lib/kernelwire"]
    networks:
      default:
        aliases: [replicas, kernelwire-2.replicas]

  # More replicas for stateless calls: up --scale stateless=N
  stateless:
    <<: *replica
    scale: 0
    networks:
      default:
        aliases: [replicas]

volumes:
  state-0:
  state-1:
  state-2:
