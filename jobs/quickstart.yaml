# Two sweeps on drawn pictures of shapes. Both find a large gain, and the controls show that only one of them is real.
name: quickstart

models:
  smolvlm:
    path: HuggingFaceTB/SmolVLM-256M-Instruct
    backbone: HuggingFaceTB/SmolLM2-135M-Instruct
    processor: {do_image_splitting: false}

datasets:
  background:
    source: left_right_scenes
    size: 20
    test_share: 0.6
    question: What color is the background? Answer in one word.
    metric: data.colours:says_red
    concept: red
    max_new_tokens: 3
  sides:
    source: left_right_scenes
    size: 20
    test_share: 0.6
    prefill: To the
    metric: choice
    concept: spatial_relationship
    max_new_tokens: 1

studies:
  # Can a vector read from sentences about red make the model see a white background as red?
  colour:
    datasets: background
    targets: image
    layers: [8, 11]
    alphas: [0.5, 1.0]
    control: random

  # Does a vector read from sentences about space help the model to tell left from right?
  space:
    datasets: sides
    targets: last
    layers: 10..13
    alphas: [0.1, 0.2, 0.4]
