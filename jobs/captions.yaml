# Can a vector read from pairs of drawn shapes, one red and one not, put the word "red" into a model's captions?
name: captions

models:
  smolvlm:
    path: HuggingFaceTB/SmolVLM-256M-Instruct
    processor: {do_image_splitting: false}
    prompts: {spatial_scenes: Describe the shapes in one sentence.}

concepts:
  redness: {pairs: data/red_pairs.csv}

datasets:
  scenes: {source: spatial_scenes, size: 64, metric: data.colours:says_red, concept: redness, max_new_tokens: 16}

studies:
  main: {targets: reply, layers: [16, 20, 24], alphas: [0.5, 1, 2]}
