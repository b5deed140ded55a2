# yaml-language-server: $schema=job.schema.json
# Check it with `orchestrator plan job.yaml`, and run it with `orchestrator submit job.yaml`.
# Paths are relative to this file.
name: my-study

models:
  smol:
    path: HuggingFaceTB/SmolVLM-256M-Instruct      # a hub id, or a folder
    backbone: HuggingFaceTB/SmolLM2-135M-Instruct  # where vectors come from; leave it out to use the model itself
    dtype: auto                                    # bfloat16 where that is quick; float32 reproduces exactly
    processor: {do_image_splitting: false}         # one tile an image; the keys depend on the model

concepts:
  position:
    file: concept.csv     # sentences, each with the anchor word that carries the idea; about twenty are enough
    # vector: mine.gguf   # or a vector from another tool

datasets:
  mine:
    file: questions.csv   # or .jsonl or .parquet, or a hub dataset as in `repo: owner/name`
    # columns: {question: prompt, answer: label}   # if yours have other names
    # choices: [true, false]                       # if they are the same in every row
    metric: choice        # or exact, number, or your own as module:function
    concept: position
    instruction: Answer in one word.
    max_new_tokens: 8

studies:
  main:
    kind: grid                    # choose each target's best cell on train, then test it against the baseline
    methods: [mean_shift]         # also probe, random (a control), or your own as module:function
    targets: [text, image]        # which prompt tokens are steered; also both, question and last
    layers: [8, 14, 20]           # or a range, as in 5..20
    alphas: [-0.1, 0.1, 0.3]
    relative: true                # alphas are shares of the layer's residual norm, so they suit any model
    search: guided                # skips cells that are unlikely to win; `full` runs all, for a heat map
