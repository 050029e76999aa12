# IMAGE=$(tools/rebase/port.py image) docker compose -f docker/compose.yaml up gpu
# For an image built with --device cpu, start the service `cpu`.
name: vllm-fork

x-server: &server
  image: ${IMAGE:?Set IMAGE to the name that `port.py image` printed}
  ports:
    - ${ADDRESS:-127.0.0.1}:${PORT:-8000}:8000
  environment:
    - HF_TOKEN
    - VLLM_API_KEY
    - VLLM_NO_USAGE_STATS
  volumes:
    - cache:/root/.cache
  shm_size: 8gb
  restart: unless-stopped
  healthcheck:
    test: [CMD, python3, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8000/health')"]
    interval: 30s
    start_period: 15m

services:
  gpu:
    <<: *server
    profiles: [gpu]
    command: ["${MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}"]
    deploy:
      resources:
        reservations:
          devices:
            - {driver: nvidia, count: all, capabilities: [gpu]}
  cpu:
    <<: *server
    profiles: [cpu]
    command: ["${MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}", --kv-cache-memory-bytes, "${KV_CACHE:-2G}"]
    # Lets vLLM bind its threads and memory to a NUMA node.
    cap_add: [SYS_NICE]

volumes:
  cache:
