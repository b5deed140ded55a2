# Does a vector read from sentences about space help a small vision-language model say where shapes are?
name: quickstart

models:
  smolvlm:
    path: HuggingFaceTB/SmolVLM-256M-Instruct
    backbone: HuggingFaceTB/SmolLM2-135M-Instruct
    processor: {do_image_splitting: false}

datasets:
  where:
    source: spatial_scenes
    size: 80
    metric: choice
    concept: spatial_relationship
    instruction: Answer in one word.
    max_new_tokens: 8

studies:
  main:
    kind: grid
    methods: [mean_shift]
    targets: [text, image, both]
    layers: [5, 8, 11, 14, 17, 20]
    alphas: [0.2, 0.6, 1.0]

  # Does a vector read from sentences about red make the model see a yellow-orange picture as red?
  colour:
    kind: colour
    layers: 8
    alphas: [0.25, 0.5, 1.0]
    trials:
      - {picture: "#FFB400", concept: red, words: [yellow, orange, red]}
