# The study of Studdiford et al. (arXiv 2505.19333). It needs a GPU of 80 GB and HF_TOKEN.
# docs/similarity.md lists each choice that the paper's appendix leaves open.
name: similarity
device: cuda

models: [gemma-2-9b-it, gemma-2-27b-it]

studies:
  round_things:
    kind: similarity
    selection: 200
    evaluation: 2400
    open_triplet: asked  # as in the paper: a vector's prompt ends in the triplet that it then steers
    shots: [1, 2, 4, 8, 14]
    # humans: rt_rotated_2D_embeddings_and_metadata.csv
