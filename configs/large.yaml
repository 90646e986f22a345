# The small profile's pipeline, on large models. Needs a GPU, or a chat server (--chat-url).
models:
  segmenter: facebook/sam2.1-hiera-large
  chat: Qwen/Qwen3-VL-8B-Instruct
group:
  segmenter_size: 1024
caption:
  method: chat
  frames: 4
query:
  planner: chat
