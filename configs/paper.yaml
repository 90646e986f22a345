# Grouping and masks as the OpenVoxel paper has them. Meant for a GPU.
# Captions and retrieval are the small profile's, not the paper's Describe Anything and Qwen3-VL.
models:
  segmenter: facebook/sam2.1-hiera-large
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
query:
  always_answer: true
  mask: isolated
  join_pieces: false
