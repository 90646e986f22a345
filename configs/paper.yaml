# The method as the OpenVoxel paper has it. Needs a GPU, and Describe Anything's server (--dam-url).
models:
  segmenter: facebook/sam2.1-hiera-large
  chat: Qwen/Qwen3-VL-8B-Instruct
group:
  working_size: 1024
  views: even
  max_views: 150
  prompts: grid
  grid_side: 32
  min_score: 0.8
  min_stability: 0.95
  field: centroids
  merge: reprompt
  merge_every: 3
  align: false
  max_parts: 0
caption:
  method: dam
  int8: false
  frames: 8
  masks: rendered
  close_up: false
  placement: model
query:
  method: chat
  show_view: true
  always_answer: true
  mask: isolated
  join_pieces: false
